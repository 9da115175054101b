"""A process for each measurement, so that none inherits another's memory or caches."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def alone(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(function, *arguments).result()
    print(function.__name__, result, file=sys.stderr)
    return result


def peak_resident_memory():
    """In bytes. Not getrusage's figure, which a new process inherits from its parent."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
