"""Choosing a file's format, and the formats of subtitles and PO files."""

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import regex
from langcodes import Language

from adapt.corpus.readers import READERS
from adapt.corpus.readers.common import library_errors, plain_suffix, read_whole
from adapt.corpus.readers.languages import names_language
from adapt.corpus.readers.translations import read_catalog
from adapt.errors import AdaptError
from adapt.translation import tables
from adapt.translation.direction import Direction
from adapt.translation.document import Document, encode_like

TABLES = ("csv", "tsv", "xlsx")
_FORMATS = {f".{name}": name for name in (*TABLES, "srt", "vtt", "po")} | {".tab": "tsv", ".pot": "po"}
_TIMES = r"[ \t]*\d[\d:.,]*[ \t]*-->.*\n"
# A cue's text runs from its times to a blank line or, where that is missing, to the next cue.
_CUE_TEXT = regex.compile(rf"^{_TIMES}\K(?:(?!(?:\d+[ \t]*\n)?{_TIMES})[ \t]*\S.*\n)+", regex.MULTILINE)
# A line break only fits the cue to the screen, unless another speaker starts there.
_SOFT_BREAK = regex.compile(r"\n(?!(?:<[^<>]*>)*[-–—]|<v )")


def format_of(path: Path | None) -> str:
    """Return the format that a file's suffix stands for. Standard input and output are plain text."""
    suffix = plain_suffix(path) if path else ""
    others = (reader.suffixes for name, reader in READERS.items() if name != "text")
    if suffix not in _FORMATS and any(suffix in suffixes for suffixes in others):
        raise AdaptError(
            f"{path}: `adapt translate` does not handle {suffix} files. Use plain text, CSV, TSV, XLSX, SRT, "
            "VTT or PO."
        )
    return _FORMATS.get(suffix, "text")


def read_document(path: Path, direction: Direction, column: str | None) -> Document:
    match kind := format_of(path):
        case "xlsx":
            return tables.read_workbook(path, direction, column)
        case "csv" | "tsv":
            return tables.read_delimited(path, kind, direction, column)
        case "po":
            return _read_po(path, direction)
        case _:
            return _read_subtitles(path)


def _read_subtitles(path: Path) -> Document:
    """Find the cues' text in place. Subtitle libraries drop the styles and notes that they do not know."""
    text = read_whole(path, "utf-8").removesuffix("\n") + "\n"
    cues = [_SOFT_BREAK.sub(" ", cue.strip()) for cue in _CUE_TEXT.findall(text)]
    if not cues:
        raise AdaptError(
            f"{path} has no subtitles. Each needs a line such as `00:00:01,000 --> 00:00:02,500`, with its "
            "text on the next line."
        )

    def write(translations: Sequence[str], file: BinaryIO) -> None:
        remaining = iter(translations)
        file.write(encode_like(path, _CUE_TEXT.sub(lambda _: next(remaining) + "\n", text)))

    return Document(cues, write)


def _read_po(path: Path, direction: Direction) -> Document:
    with library_errors(path, "PO"):
        catalog = read_catalog(path, "utf-8")
    entries = [entry for entry in catalog if not entry.obsolete]
    stated = catalog.metadata.get("Language", "")
    if not names_language(stated, [direction.to]):
        if stated and catalog.translated_entries():
            raise AdaptError(
                f"{path} has translations into {stated!r}, so drafts in another language cannot be added. "
                "Check --to, or translate the template (.pot)."
            )
        catalog.metadata["Language"] = Language.get(direction.to).to_tag().replace("-", "_")
    catalog.metadata["Content-Type"] = "text/plain; charset=UTF-8"
    empty = [
        (entry, form)
        for entry in entries
        for form, text in (entry.msgstr_plural or {0: entry.msgstr}).items()
        if not text
    ]

    def write(translations: Sequence[str], file: BinaryIO) -> None:
        for (entry, form), translation in zip(empty, translations, strict=True):
            if entry.msgid_plural:
                entry.msgstr_plural[form] = translation
            else:
                entry.msgstr = translation
            entry.fuzzy = True  # gettext ignores the draft until a translator has approved it.
        file.write(str(catalog).encode())

    return Document([entry.msgid_plural if form else entry.msgid for entry, form in empty], write)
