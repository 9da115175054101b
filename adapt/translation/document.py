"""A file's texts to translate, with the way to write the file again."""

import codecs
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from adapt.corpus.readers.common import decompressed, marked_encoding


@dataclass(frozen=True)
class Document:
    texts: list[str]
    write: Callable[[Sequence[str], BinaryIO], None]
    """Write the document, given a translation for each of its texts."""


def encode_like(original: Path, text: str) -> bytes:
    """Encode as UTF-8, with the original's line ends and byte-order mark. Excel needs that mark."""
    with decompressed(original) as stream:
        head = stream.read(1 << 16)
    has_mark = head.startswith(codecs.BOM_UTF8) or marked_encoding(head)
    text = text.replace("\n", "\r\n") if b"\r" in head else text
    return text.encode("utf-8-sig" if has_mark else "utf-8")
