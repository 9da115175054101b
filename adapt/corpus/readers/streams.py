"""From a file, compressed or not, to its lines."""

import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from xopen import xopen

from adapt.corpus.paths import COMPRESSED
from adapt.corpus.readers.rows import MAX_DOCUMENT_BYTES, too_long, undecodable
from adapt.errors import AdaptError

_BOM = "\ufeff"


@contextmanager
def _opened(path: Path) -> Iterator[io.BufferedReader]:
    try:
        with xopen(path, "rb", threads=0) as stream:
            yield stream  # type: ignore[misc]
    except AdaptError:
        raise
    except Exception as error:  # Each decompressor that xopen may pick has error classes of its own.
        raise AdaptError(f"Cannot read {path}: {error}. Check that the file is whole.") from error


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """The file without its compression, for formats that are not read from start to end."""
    if path.suffix.lower() not in COMPRESSED:
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.stem)
        with _opened(path) as stream, copy.open("wb") as file:
            shutil.copyfileobj(stream, file)
        yield copy


def read_lines(path: Path, encoding: str, *, pieces_of: int | None = None) -> Iterator[str]:
    """Lines with their ends, which are LF whatever the file has. U+2028 and its kin end no line.

    An overlong line is refused unread, unless the caller takes it in pieces of so many characters.
    """
    number = 1
    with _opened(path) as stream:
        if encoding == "utf-8":
            _refuse_binary(path, stream.peek(4096)[:4096])
        text = io.TextIOWrapper(stream, encoding)
        size = pieces_of or MAX_DOCUMENT_BYTES + 2
        try:
            starts_line = True
            while line := text.readline(size):
                if len(line) == size and not pieces_of:
                    raise too_long(f"{path}, line {number}")
                # Files that were joined keep their BOMs, at the start of any line.
                yield line.removeprefix(_BOM) if starts_line else line
                starts_line = line[-1] == "\n"
                number += starts_line
        except UnicodeDecodeError as error:
            number += error.object[: error.start].decode(encoding, "replace").count("\n")
            raise undecodable(f"{path}, line {number}", error, encoding) from error
        except UnicodeError as error:
            raise AdaptError(f"{path} is not {encoding}: {error}. Check the source's `encoding`.") from error


def _refuse_binary(path: Path, head: bytes) -> None:
    """UTF-16 without a BOM can be valid UTF-8, and so can a file that is no text at all."""
    if head.count(0) > 1 + len(head) // 100:
        raise AdaptError(
            f"{path}, line 1: this is not UTF-8 text, for it is full of zero bytes. Give the source an "
            "`encoding` key, such as utf-16 (utf-16-le without a BOM), or a `format` if it is no text file."
        )
    if head.startswith(b"version https://git-lfs"):
        raise AdaptError(f"{path} is a Git LFS pointer, not the text itself. Run `git lfs pull`.")
