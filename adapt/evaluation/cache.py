"""Results that are dear to get again."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import xxhash

from adapt.files import read_json, write_json


def digest(*inputs: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(inputs, sort_keys=True).encode())


def remembered(folder: Path | None, inputs: object, compute: Callable[[], Any]) -> Any:
    """What `compute` gives, which depends on `inputs` alone. It is kept in `folder`, if there is one."""
    if folder is None:
        return compute()
    path = folder / f"{digest(inputs)}.json"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_json(path, compute())
    return read_json(path)
