"""The ranks of a job outside training: the first one leads, and the others do the work that it shares out.

Either side may keep the other waiting for hours. Accelerate's barrier is a collective, which times out after
minutes, and which a failed leader never reaches. So the ranks wait on file locks, which the system releases
when a process dies, and enter a collective only once all are ready.
"""

import os
import pickle
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from adapt.errors import AdaptError
from adapt.runs.folder import RunFolder

T = TypeVar("T")
R = TypeVar("R")


class _Team:
    """Each rank holds a lock until it arrives at the next exchange. Two take turns, to leave no gap."""

    def __init__(self, folder: Path, rank: int, size: int) -> None:
        self.folder, self.rank, self.size = folder, rank, size
        self.failure = folder / "failed"
        self.exchanges = 0
        self.held = self._lock(rank)
        self.held.acquire()

    def exchange(self, value: object) -> list[Any]:
        """Return every rank's value, however long the last one takes to bring its own."""
        from accelerate.utils import gather_object

        arriving, self.held = self.held, self._lock(self.rank, ahead=1)
        self.held.acquire()
        if self.rank == 0:
            self._wait_for(range(1, self.size))
            arriving.release()
        else:
            arriving.release()
            self._wait_for([0])
            if self.failure.exists():
                raise SystemExit(2)  # The leader says why.
        self.exchanges += 1
        return gather_object([value])

    def _wait_for(self, ranks: Sequence[int]) -> None:
        for rank in ranks:
            with self._lock(rank):
                pass

    def _lock(self, rank: int, ahead: int = 0) -> FileLock:
        return FileLock(self.folder / f"{rank}.{(self.exchanges + ahead) % 2}.lock")


_team: _Team | None = None


@contextmanager
def start_job(folder: RunFolder) -> Iterator[None]:
    """Called on every rank. Join the ranks into one job, and keep other jobs out of the run folder."""
    folder.create()
    with ExitStack() as job:
        if _world_size() > 1:
            from accelerate import PartialState

            state = PartialState(cpu=trains_on_cpu())
            if state.num_processes != _world_size():
                raise AdaptError(
                    f"The launcher started {_world_size()} processes, but they have not joined into one "
                    "job. Start them with `accelerate launch` or `torchrun`."
                )
            job.enter_context(_joined(folder.root, state.process_index, state.num_processes))
        lead(partial(_lock_folder, folder, job))
        yield
    if _world_size() > 1:
        # Not after an error: NCCL would wait here for the other ranks before the error is printed.
        PartialState().destroy_process_group()


def _lock_folder(folder: RunFolder, job: ExitStack) -> None:
    try:
        job.enter_context(FileLock(folder.root / ".job.lock", blocking=False))
    except Timeout:
        raise AdaptError(
            f"Another job is running in {folder.root}. Wait for it, stop it, or choose another `output`."
        ) from None


def is_leader() -> bool:
    return os.environ.get("RANK", "0") == "0" or _world_size() == 1


def trains_on_cpu() -> bool:
    import torch
    from accelerate.utils import parse_flag_from_env

    return parse_flag_from_env("ACCELERATE_USE_CPU") or not torch.accelerator.current_accelerator(
        check_available=True
    )


def _world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


@contextmanager
def _joined(root: Path, rank: int, size: int) -> Iterator[None]:
    """Called on every rank of a process group. Those that finish the block serve until the leader has."""
    from accelerate.utils import gather_object

    global _team
    # Each job has locks of its own, so that a second one is not kept waiting for its refusal.
    folder = root / f".ranks-{gather_object([os.getpid()])[0]}"
    folder.mkdir(exist_ok=True)
    _team = team = _Team(folder, rank, size)
    team.failure.unlink(missing_ok=True)
    gather_object([None])  # From here on, all locks are held.
    try:
        yield
        lead(lambda: None)
    except BaseException:
        if rank == 0:
            team.failure.touch()
        raise
    finally:
        _team = None
        team.held.release()
    gather_object([None])
    if rank == 0:
        shutil.rmtree(folder, ignore_errors=True)


def lead(work: Callable[[], T]) -> T:
    """Called on every rank. The leader does the work, the others serve it, and all get its result."""
    if not _team:
        return work()
    if _team.rank == 0:
        result = work()
        _team.exchange((None, result))
        return result
    while True:
        shares, result = _team.exchange(None)[0]
        if shares is None:
            return result
        _team.exchange(_outcome(partial(_do_share, shares, _team.rank)))


def is_alone() -> bool:
    return _team is None


def share_out(work: Callable[[Sequence[T]], Sequence[R]], items: Sequence[T]) -> list[R]:
    """Called by the leader. Returns `work(items)`, a result for each item, of which each rank does some.

    The work and the items are pickled for the other ranks.
    """
    if not _team or len(items) < 2:
        return list(work(items))
    size = min(_team.size, len(items))
    shares = [items[rank::size] for rank in range(size)]
    _team.exchange((pickle.dumps((work, shares)), None))
    results: list[Any] = [None] * len(items)
    for rank, outcome in enumerate(_team.exchange(_outcome(partial(work, shares[0])))[:size]):
        if isinstance(outcome, AdaptError):
            raise outcome
        results[rank::size] = outcome
    return results


def _do_share(pickled: bytes, rank: int) -> Sequence[object]:
    work, shares = pickle.loads(pickled)
    return work(shares[rank]) if rank < len(shares) else []


def _outcome(work: Callable[[], T]) -> T | AdaptError:
    """A fault in the input goes to the leader, to be said once."""
    try:
        return work()
    except AdaptError as error:
        return error
