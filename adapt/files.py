"""Atomic writes, which a crash leaves either complete or absent, and digests of files."""

import errno
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xxhash

from adapt.errors import AdaptError

Json = dict[str, Any]
Digests = dict[str, str]
"""The digests of a folder's files, by relative path."""

_NO_ROOM = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


def draft_of(path: Path) -> Path:
    """Return the name under which `path` is written until it is complete."""
    return path.with_name(f".{path.name}.partial")


def discard(folder: Path) -> None:
    """Remove a folder. It is renamed first, so that a crash cannot leave a part of it under its name."""
    renamed = folder.with_name(f".{folder.name}.discarded")
    shutil.rmtree(renamed, ignore_errors=True)
    if folder.exists():
        folder.rename(renamed)
        shutil.rmtree(renamed)


def promote(draft: Path, folder: Path) -> None:
    """Give a finished draft its real name, once its bytes are on the disk."""
    for path in draft.rglob("*"):
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
    discard(folder)
    draft.rename(folder)


@contextmanager
def atomic_folder(folder: Path, *, resumes: bool = False) -> Iterator[Path]:
    """Yield a folder that replaces `folder` if the block succeeds.

    It is empty, unless the block `resumes`: then it holds whatever an unfinished attempt left.
    """
    draft = draft_of(folder)
    if not resumes:
        shutil.rmtree(draft, ignore_errors=True)
    try:
        with _explain_full_disk(folder):
            draft.mkdir(parents=True, exist_ok=resumes)
            yield draft
            promote(draft, folder)
    finally:
        if not resumes:
            shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def _explain_full_disk(path: Path) -> Iterator[None]:
    """Turn a full disk into an AdaptError.

    safetensors, torch and `copytree` each raise their own error type, so this looks for the system's message.
    """
    try:
        yield
    except AdaptError:
        raise
    except Exception as error:
        for cause in _NO_ROOM:
            if cause in f"{error} {error.__context__}":
                raise AdaptError(
                    f"Cannot write {path} ({cause}). Free some disk space, then run the same command again."
                ) from error
        raise


def require_unused(folder: Path) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise AdaptError(f"{folder} is not empty. Give a new folder.")


def write_text(path: Path, text: str) -> None:
    draft = draft_of(path)
    with _explain_full_disk(path), draft.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def read_record(path: Path, *keys: str) -> Json | None:
    """Return the JSON object in `path`, or None if it is missing, damaged or lacks one of `keys`."""
    try:
        record = read_json(path)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    return record if isinstance(record, dict) and record.keys() >= {*keys} else None


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def value_digest(*values: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(values, sort_keys=True).encode())


def folder_digests(folder: Path, *, but: str = "") -> Digests:
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.name != but)
    return {path.relative_to(folder).as_posix(): file_digest(path) for path in files}


def changed_files(folder: Path, digests: Digests) -> Iterator[Path]:
    """Yield the files that are missing or do not match their digest."""
    for name, digest in digests.items():
        path = folder / name
        if not path.is_file() or file_digest(path) != digest:
            yield path


def describe_change(path: Path) -> str:
    return f"{path} {'has changed since it was written' if path.exists() else 'is missing'}"
