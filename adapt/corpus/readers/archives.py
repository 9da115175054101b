"""Zip and tar archives, which are unpacked and read as folders, and the zip around an office document."""

import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO
from weakref import WeakValueDictionary
from zipfile import ZipFile, ZipInfo

from adapt.corpus.readers.common import (
    MAX_DOCUMENT_BYTES,
    Archive,
    decompressed,
    library_errors,
    max_unpacked_bytes,
    plain_suffix,
    too_compressed,
    unpacked,
)
from adapt.corpus.readers.signatures import is_named_for_its_language
from adapt.errors import AdaptError

MAX_MEMBERS = 200_000
# python-docx loads a document's pictures too.
MAX_PACKAGE_BYTES = 500_000_000
_MAX_PADDING_BYTES = 10_000_000
_MARKUP = (".xml", ".rels", ".opf", ".xhtml", ".html", ".htm")
_IN_USE: WeakValueDictionary[tuple[Path, int, int], Archive] = WeakValueDictionary()


def is_archive(path: Path) -> bool:
    has_archive_suffix = plain_suffix(path) in (".zip", ".tar", ".tgz")
    return has_archive_suffix and path.is_file() and not is_named_for_its_language(path)


def unpack(path: Path) -> Archive:
    """Unpack the regular files into a temporary folder. No member's name can lead outside it."""
    status = path.stat()
    version = path, status.st_size, status.st_mtime_ns
    if archive := _IN_USE.get(version):
        return archive
    archive = Archive(path)
    with library_errors(path, "an archive"):
        for name, member in _members(path):
            parts = PurePosixPath(name.replace("\\", "/")).parts
            copy = archive.folder.joinpath(*(part for part in parts if part.strip("./")))
            copy.parent.mkdir(parents=True, exist_ok=True)
            with member, copy.open("wb") as file:
                shutil.copyfileobj(member, file)
    _IN_USE[version] = archive
    return archive


def _members(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Open each regular file, once its stated size is known to be within the limits."""
    if plain_suffix(archive) == ".zip":
        with unpacked(archive) as path, ZipFile(path) as zipped:
            entries = [entry for entry in zipped.infolist() if not entry.is_dir()]
            _check_limits(archive, len(entries), sum(entry.file_size for entry in entries))
            yield from ((_name_of(entry), zipped.open(entry)) for entry in entries)
        return
    with decompressed(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
        size = 0
        for count, member in enumerate(tar, 1):
            size += member.size
            _check_limits(archive, count, size)
            file = tar.extractfile(member) if member.isfile() else None
            if file:
                yield member.name, file
        # `tarfile` takes a damaged or missing header for the end of the archive, which is a run of zeros.
        rest = tar.fileobj.read(_MAX_PADDING_BYTES)
        if not rest or rest.strip(b"\0"):
            raise tarfile.ReadError(f"it is damaged or cut off at byte {tar.offset:,}")


def _name_of(entry: ZipInfo) -> str:
    """Decode a member's name. macOS writes names in UTF-8 without setting the flag for it."""
    with suppress(UnicodeError):
        return entry.filename.encode("cp437").decode()
    return entry.filename


def _check_limits(archive: Path, count: int, size: int) -> None:
    if count > MAX_MEMBERS:
        raise AdaptError(
            f"{archive} contains over {MAX_MEMBERS:,} files. Unpack it, and set `path` to the folder."
        )
    if size > max_unpacked_bytes(archive):
        raise too_compressed(archive)


@contextmanager
def package(path: Path, *, max_markup: int = MAX_DOCUMENT_BYTES) -> Iterator[Path]:
    """Yield the path of a zip-based document, after checking that it is small enough to load."""
    with unpacked(path) as plain:
        with ZipFile(plain) as zipped:
            entries = zipped.infolist()
        markup = sum(entry.file_size for entry in entries if entry.filename.lower().endswith(_MARKUP))
        size = sum(entry.file_size for entry in entries)
        for kind, found, limit in ("markup", markup, max_markup), ("content", size, MAX_PACKAGE_BYTES):
            if found > limit:
                raise AdaptError(
                    f"{path} unpacks to {found // 10**6:,} MB of {kind}, over the limit of "
                    f"{limit // 10**6} MB. Save it in parts, or as plain text or CSV."
                )
        _check_limits(path, len(entries), size)
        yield plain
