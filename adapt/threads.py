"""Making idle OpenMP threads sleep instead of spin.

By default, torch's threads spin between operations. When another program needs one of the cores, every
operation then waits for a thread that has lost its turn, and a run on the CPU becomes many times slower.
"""

import ctypes
import os
import sys
import threading


def stop_spinning() -> None:
    """Set OpenMP's wait policy for this process and its children, unless the user has set one."""
    if "OMP_WAIT_POLICY" in os.environ:
        return
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    # OpenMP reads the variable once, when torch is imported, and a script or notebook may have done that.
    if "torch" in sys.modules and sys.platform == "linux":
        _outnumber_the_cores()


def _outnumber_the_cores() -> None:
    """Start a team of GNU OpenMP threads that sleeps until the process ends.

    GNU OpenMP has no function that changes its policy. But while it has more threads than there are cores,
    each spins 100 times instead of 300,000 (see GOMP_SPINCOUNT in its manual).
    """
    symbols = ctypes.CDLL(None)  # torch loads its OpenMP library into the global namespace.
    if not hasattr(symbols, "GOMP_parallel"):  # This torch was built without it.
        return
    started = threading.Event()

    def keep_team() -> None:
        # Each member calls a function that does nothing. The team lasts as long as the thread that made it.
        symbols.GOMP_parallel(symbols.omp_get_thread_num, None, symbols.omp_get_num_procs() + 1, 0)
        started.set()
        threading.Event().wait()

    threading.Thread(target=keep_team, name="adapt-idle-openmp-team", daemon=True).start()
    started.wait()
