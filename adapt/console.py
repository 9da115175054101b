"""Output to a terminal or notebook. Results go to standard output, and progress to standard error."""

import logging
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from tqdm.auto import tqdm

log = logging.getLogger("adapt")
BAR_DELAY = 2
"""Seconds of work before its progress is shown."""


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        tqdm.write(prefix + self.format(record), file=sys.stderr)


def show_log() -> None:
    if not log.handlers:
        log.addHandler(_AboveBars())
    if _in_notebook():
        log.propagate = False  # Colab's root logger would print each line again.
    log.setLevel(logging.INFO if _is_first_rank() else logging.ERROR)


def progress(items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """Return a progress bar that stays hidden for quick work and is rarely redrawn in a log file."""
    interval = 0.2 if sys.stderr.isatty() or _in_notebook() else 30
    defaults = {"mininterval": interval, "maxinterval": 60, "delay": BAR_DELAY, "dynamic_ncols": True}
    hidden = {} if _is_first_rank() else {"disable": True}
    return tqdm(items, **defaults | hidden | options)


def _is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


def _in_notebook() -> bool:
    return "ipykernel" in sys.modules


def format_size(size: int) -> str:
    return tqdm.format_sizeof(size, "B") if size >= 1000 else f"{size} bytes"


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print cells as plain text, with the first column aligned left and the others right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for index, title in enumerate(header):
        table.add_column(Text(title), justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)
