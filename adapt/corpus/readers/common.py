"""What a reader takes and yields, and what readers share: opening a file, and choosing a column."""

import codecs
import errno
import io
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xopen import xopen

from adapt.errors import AdaptError

# About twenty long novels. Anything longer is a misread file, and would be held in memory whole.
MAX_DOCUMENT_BYTES = 64_000_000
# Text shrinks to a third or a tenth, and dumps full of repeated markup to a fiftieth.
MAX_UNPACKED_RATIO = 200
# Any file may unpack to this much, which leaves room to find that a document is too long.
_ALWAYS_ALLOWED_BYTES = 100_000_000
# A wiki's page has at most 2 MB. As a tree, XML takes up to thirty times its size.
MAX_XML_RECORD_BYTES = 16_000_000
# In the eBible corpus, this line stands for a verse that is translated together with the one before.
JOINED_VERSE = "<range>"
COMPRESSED = (".gz", ".zst", ".bz2", ".xz")
# UTF-32's come first, since one of them starts like UTF-16's.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# A file that was saved again as UTF-8 keeps its declaration, which is then wrong.
_FALSE_UTF_16 = re.compile(rb"\A(.{0,3}<\?xml[^>]*)UTF-16", re.IGNORECASE)

Columns = Sequence[str] | None
"""With None, a reader yields only the text column. With names, it yields dicts that have every column:
the names only help to find the header."""

Rows = Iterator[tuple[str, int, object]]
"""For each row: a unit such as "line" or "row", its number, and its value, a `BadRow` or a `Notice`.

These are plain tuples because a corpus of short lines makes millions of them.
"""


class NoUsableText(AdaptError):
    """The file is valid, but has no usable text. If the source has other files, it is skipped."""


class DiskFull(AdaptError):
    """The disk is full. The file itself is not at fault, so it is never skipped."""


class Archive:
    """A temporary folder for an archive's files, which lasts as long as this object."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.folder = Path(tempfile.mkdtemp(prefix="adapt-"))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)


@dataclass(frozen=True)
class File:
    path: Path
    format: str
    name: str
    """The path from the source's folder, for statistics that may be published."""
    languages: Sequence[str] = ()
    """The languages to read from a file that contains several."""
    archive: Archive | None = None
    is_incidental: bool = False
    """Whether the file may be a note, scan or backup in a folder. It is skipped if it cannot be opened."""
    companions: tuple[Path, ...] = ()
    """Other files that its reader needs, such as the tables of a CLDF dataset."""

    @property
    def location(self) -> Path:
        """The path to show to the user, which leads into the archive if there is one."""
        return self.archive.path / self.path.relative_to(self.archive.folder) if self.archive else self.path


@dataclass(frozen=True)
class BadRow:
    """A placeholder for the value of a row that cannot be read."""

    reason: str


@dataclass(frozen=True)
class Notice:
    """A warning about the file. It does not count as a row."""

    message: str


def read_lines(
    path: Path, encoding: str, *, pieces_of: int | None = None, newline: str | None = None
) -> Iterator[str]:
    """Yield a file's lines with their ends, which are LF whatever the file has. U+2028 ends no line.

    A line that is too long is an error, unless the caller reads it in pieces of `pieces_of` characters.
    With `newline`, as for `open`, only that ends a line.
    """
    number = 1
    with decompressed(path) as stream:
        room = max_unpacked_bytes(path)
        if encoding == "utf-8":
            encoding = _default_encoding(path, stream.peek(4096)[:4096])
        text = io.TextIOWrapper(stream, encoding, newline=newline)
        size = pieces_of or MAX_DOCUMENT_BYTES + 2
        try:
            starts_line = True
            while line := text.readline(size):
                if len(line) == size and not pieces_of:
                    raise too_long(f"{path}, line {number}")
                room -= len(line)
                if room < 0:
                    raise too_compressed(path)
                # Files that were joined keep their BOMs, at the start of any line.
                yield line.removeprefix("\ufeff") if starts_line else line
                starts_line = line[-1] == "\n"
                number += starts_line
        except UnicodeDecodeError as error:
            # The decoder works a block ahead of the lines that it has given out.
            number += error.object[: error.start].decode(encoding, "replace").count("\n")
            raise undecodable(f"{path}, line {number}", error, encoding) from error
        except UnicodeError as error:
            raise AdaptError(f"{path} is not {encoding}: {error}. Check the source's `encoding`.") from error


def read_whole(path: Path, encoding: str) -> str:
    """Return a file's text, for a library that cannot stream it."""
    return join_parts(read_lines(path, encoding, pieces_of=1_000_000), str(path))


def join_parts(parts: Iterable[str], place: str) -> str:
    """Join the parts of one document, and refuse it if it is too long."""
    text = io.StringIO(newline="")
    for part in parts:
        text.write(part)
        if text.tell() > MAX_DOCUMENT_BYTES:
            raise too_long(place)
    return text.getvalue()


def xml_elements(path: Path, *names: str) -> Iterator[Any]:
    """Stream the elements of these names, in any namespace. Each is discarded once the next is asked for."""
    from lxml import etree

    parser = etree.XMLPullParser(tag=[f"{{*}}{name}" for name in names], remove_comments=True)
    pending = 0
    for number, block in enumerate(_blocks(path)):
        # Nothing may stand before the XML declaration.
        parser.feed(block if number else _FALSE_UTF_16.sub(rb"\1UTF-8", block.lstrip()))
        pending += len(block)
        for _, element in parser.read_events():
            pending = 0
            yield element
            element.clear()
            for done in (element, *element.iterancestors()):
                while done.getprevious() is not None and done.getparent() is not None:
                    del done.getparent()[0]
        if pending > MAX_XML_RECORD_BYTES:
            raise AdaptError(
                f"{path}: one <{names[-1]}> element is over the limit of {MAX_XML_RECORD_BYTES // 10**6} "
                "MB, or the file has no such element. Check the source's `format`. For a wiki, use the "
                "pages-articles dump."
            )
    parser.close()


def _blocks(path: Path) -> Iterator[bytes]:
    with decompressed(path) as stream:
        room = max_unpacked_bytes(path)
        while block := stream.read(1 << 16):
            room -= len(block)
            if room < 0:
                raise too_compressed(path)
            yield block


def plain_suffix(path: Path) -> str:
    """Return the suffix in lower case, or the one before that of a compression."""
    return Path(path.stem if path.suffix.lower() in COMPRESSED else path).suffix.lower()


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """Yield the path of a decompressed copy, for formats that are not read from start to end."""
    if path.suffix.lower() not in COMPRESSED:
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.stem)
        with library_errors(path, "a compressed file"), copy.open("wb") as file:
            file.writelines(_blocks(path))
        yield copy


@contextmanager
def decompressed(path: Path) -> Iterator[io.BufferedReader]:
    try:
        with xopen(path, "rb", threads=0) as stream:
            yield stream  # type: ignore[misc]
    except AdaptError:
        raise
    except Exception as error:  # Each decompressor that xopen may pick has error classes of its own.
        raise AdaptError(
            f"Cannot read {path}: {error}. Check that the file is complete and not damaged."
        ) from error


@contextmanager
def library_errors(path: Path, kind: str) -> Iterator[None]:
    """Turn any error of a parser into an `AdaptError`. A damaged file can cause any kind of exception."""
    try:
        yield
    except (AdaptError, ImportError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise DiskFull(
                f"There is not enough space to unpack {path} in {tempfile.gettempdir()}. Set TMPDIR to a "
                "folder on a larger disk."
            ) from error
        raise AdaptError(
            f"Cannot read {path} as {kind}: {str(error)[:200].strip('. ') or type(error).__name__}. "
            "Check that it is complete, that it really has this format, and that it has no password."
        ) from error


def marked_encoding(head: bytes) -> str | None:
    return next((encoding for mark, encoding in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), None)


def _default_encoding(path: Path, head: bytes) -> str:
    """Return UTF-8, unless a byte-order mark names another encoding. A binary file is refused."""
    if encoding := marked_encoding(head):
        return encoding
    # UTF-16 without a BOM can be valid UTF-8, and so can a file that is not text at all.
    if head.count(0) > 1 + len(head) // 100:
        raise AdaptError(
            f"{path}, line 1: this is not UTF-8 text, because it contains many zero bytes. Set the source's "
            "`encoding`, for example to utf-16-le. If it is not a text file, set its `format`."
        )
    if head.startswith(b"version https://git-lfs"):
        raise AdaptError(f"{path} is a Git LFS pointer, not the text itself. Run `git lfs pull`.")
    return "utf-8"


def is_named(name: str, wanted: str | None) -> bool:
    """Return whether `name` equals `wanted` (by default `text`), ignoring case and surrounding spaces."""
    return name.strip().casefold() == (wanted or "text").strip().casefold()


def flattened(record: Mapping[str, object], levels: int = 5) -> dict[str, object]:
    """Give nested fields names such as `translation.kn`."""
    flat: dict[str, object] = {}
    for name, value in record.items():
        if isinstance(value, dict) and value and levels:
            flat |= {f"{name}.{inner}": leaf for inner, leaf in flattened(value, levels - 1).items()}
        else:
            flat[name] = value
    return flat


def choose(key: str, wanted: str | None, names: Iterable[str], place: object) -> str:
    """Find the `column` or `table` that a source asks for. The default is the only one, or column `text`."""
    candidates = [name for name in names if name.strip()]
    if wanted is None and (key == "table" or len(candidates) == 1):
        matches = candidates
    else:
        exact = [name for name in candidates if name == (wanted or "text")]
        matches = exact or [name for name in candidates if is_named(name, wanted)]
    if len(matches) == 1:
        return matches[0]
    if not candidates:
        raise AdaptError(f"{place} has no {key}s. Check the path and its `format`.")
    if len(matches) > len(set(matches)):
        raise AdaptError(f"{place} has several {key}s named {matches[0]!r}. Rename all but one.")
    cause = f"has no {key} {wanted!r}" if wanted else f"has several {key}s"
    listed = ", ".join(repr(name[:40]) for name in candidates[:30])
    raise AdaptError(f"{place} {cause}. Set the source's `{key}` to the one with the text: {listed}.")


def too_long(place: str) -> AdaptError:
    return AdaptError(
        f"{place}: one document is over the limit of {MAX_DOCUMENT_BYTES // 10**6} MB. Split it into "
        "smaller documents, or check the source's `document` and `format` keys."
    )


def max_unpacked_bytes(path: Path) -> int:
    return max(MAX_UNPACKED_RATIO * path.stat().st_size, _ALWAYS_ALLOWED_BYTES)


def check_compression_ratio(path: Path) -> None:
    """Check the compression ratio of the file's start, since reading short lines would take minutes."""
    size = 0
    if path.suffix.lower() in COMPRESSED:
        # The start ends abruptly, and any real damage is for the reader to locate.
        with suppress(Exception), path.open("rb") as file:
            start = io.BytesIO(file.read(_ALWAYS_ALLOWED_BYTES // MAX_UNPACKED_RATIO))
            with xopen(start, "rb", threads=0) as stream:
                while block := stream.read(1 << 20):
                    size += len(block)
                    if size > _ALWAYS_ALLOWED_BYTES:
                        break
    if size > _ALWAYS_ALLOWED_BYTES:
        raise too_compressed(path)


def too_compressed(path: Path) -> AdaptError:
    return AdaptError(
        f"{path} unpacks to over {MAX_UNPACKED_RATIO} times its size, which is too much for normal text. If "
        "this is the right file, save it without compression."
    )


def undecodable(place: str, error: UnicodeDecodeError, encoding: str) -> AdaptError:
    return AdaptError(
        f"{place}: the byte 0x{error.object[error.start]:02X} is not valid {encoding}. Save the text as "
        "UTF-8, "
        "or set the source's `encoding`, for example to cp1252."
    )
