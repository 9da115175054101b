"""An ordered, lazy `map` over loky's pool of worker processes.

loky starts fresh interpreters and does not import the caller's script. So it is safe after CUDA and
torch.distributed have started, unlike a fork, and needs no main guard, unlike multiprocessing's spawn.

This module adds what the pool lacks. Its own `map`, like joblib's, lets results pile up in memory without
bound. It also sends the function again with every item, and its workers outlive a parent that is killed.
"""

import os
import pickle
import signal
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

import loky

Item = TypeVar("Item")
Result = TypeVar("Result")

# One reading process cannot keep more workers busy, and each costs memory.
_MAX_WORKERS = 16
# Starting an interpreter takes longer than a few shards do.
_MIN_ITEMS_FOR_POOL = 5
# For each worker: enough that one slow item leaves none idle, while few results wait in memory.
_ITEMS_AHEAD = 4


@dataclass(frozen=True)
class Workers:
    pool: loky.ProcessPoolExecutor
    count: int
    scratch: Path

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield the results in order, reading only a few items ahead. A small job starts no process."""
        items = iter(items)
        head = list(islice(items, _MIN_ITEMS_FOR_POOL))
        if len(head) < _MIN_ITEMS_FOR_POOL or self.count == 1:
            yield from map(function, chain(head, items))
            return
        # The function may carry large tables, so each worker loads it once.
        saved = self.scratch / f"{uuid.uuid4()}.pickle"
        saved.write_bytes(pickle.dumps(function))
        pending: deque[Future[Result]] = deque()
        for item in chain(head, items):
            pending.append(self.pool.submit(_call, saved, item))
            if len(pending) > _ITEMS_AHEAD * self.count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def start_workers(scratch: Path) -> Iterator[Workers]:
    count = min(loky.cpu_count(), _MAX_WORKERS)
    # The workers do no linear algebra, so numpy need not start a thread for each core in each of them.
    pool = loky.ProcessPoolExecutor(
        count, initializer=_follow_parent, initargs=(os.getpid(),), env={"OPENBLAS_NUM_THREADS": "1"}
    )
    try:
        yield Workers(pool, count, scratch)
    finally:
        pool.shutdown(kill_workers=True)


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and die with it even if it is killed outright."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


@lru_cache(maxsize=1)
def _load(saved: Path) -> Callable[[Any], Any]:
    return pickle.loads(saved.read_bytes())


def _call(saved: Path, item: Any) -> Any:
    return _load(saved)(item)
