"""A cache of slow results, stored as JSON under a digest of their inputs."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from adapt.files import read_json, value_digest, write_json


def cached(folder: Path | None, inputs: object, compute: Callable[[], Any]) -> Any:
    """Return what `compute` gives, which must depend on `inputs` alone. With no folder, nothing is kept."""
    if folder is None:
        return compute()
    path = folder / f"{value_digest(inputs)}.json"
    with suppress(FileNotFoundError, ValueError):  # A damaged entry is computed again.
        return read_json(path)
    folder.mkdir(parents=True, exist_ok=True)
    write_json(path, compute())
    return read_json(path)
