"""Plain text, with a document per line, paragraph or file."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from adapt.corpus.readers.common import (
    JOINED_VERSE,
    MAX_DOCUMENT_BYTES,
    Columns,
    File,
    Notice,
    Rows,
    is_named,
    read_lines,
    too_long,
)
from adapt.corpus.readers.delimited import read_delimited
from adapt.corpus.readers.json_files import parse_line
from adapt.corpus.readers.signatures import NUMBERED, recognise, refuse_markup
from adapt.errors import AdaptError
from adapt.recipe import Source

_JSON_START = re.compile(r'(\[\s*\{\s*|\{\n\s*)"[^"\n]*"\s*:|\[\s*"([^"\\\n]|\\.)*+",\s*"')
_NAMES_IN_A_ROW = re.compile(r'"?\w+"?([,;]"?\w+"?)+\s*', re.ASCII)


def read_text(file: File, source: Source, columns: Columns) -> Rows:
    head = _head(file.path, source.encoding)
    first = head[0] if head else ""
    if columns is not None:
        if source.format or "\t" not in first:
            raise AdaptError(
                f"{file.path} is plain text, which has no columns. Use a table, or set `format`."
            )
        yield from read_delimited(replace(file, format="tsv"), source, columns)
        return
    if source.format is None:
        # The format was guessed from the name, so see whether the first lines agree.
        likely = likely_format(file.path, source.encoding)
        if likely != "text":
            raise AdaptError(
                f"{file.path} looks like {likely.upper()}, but its name suggests plain text. "
                f"Set `format: {likely}` on the source, or `format: text` to read it as plain text."
            )
        if _is_csv_header(first):
            yield "line", 1, Notice("this looks like the header of a table. If it is one, set `format: csv`")
        elif len(head) > 2 and all(map(NUMBERED.match, head[1:])):
            yield "line", 1, Notice("this looks like a table with ids. If it is one, set `format: tsv`")
    elif likely_table := _table_format(head):
        advice = f"To read only its text, set `format: {likely_table}`"
        yield "line", 1, Notice(f"this looks like {likely_table.upper()}. {advice}")
    yield from read_blocks(file, source.encoding, source.document)


def read_leipzig(file: File, source: Source, columns: Columns) -> Rows:
    """Read text whose lines start with a number and a tab."""
    if columns is not None:
        return read_delimited(replace(file, format="tsv"), source, columns)
    blocks = read_blocks(file, source.encoding, source.document)
    return ((unit, number, NUMBERED.sub("", text)) for unit, number, text in blocks)


def read_blocks(file: File, encoding: str, document: str) -> Iterator[tuple[str, int, str]]:
    lines = enumerate(read_lines(file.path, encoding), 1)
    numbered = ((number, line) for number, line in lines if line.rstrip() != JOINED_VERSE)
    if document == "line":
        yield from (("line", number, line) for number, line in numbered if line and not line.isspace())
        return
    # A blank line ends a paragraph, and is part of a file.
    gathered: list[str] = []
    start = length = 0
    for number, line in numbered:
        if line.strip() or (gathered and document == "file"):
            if not gathered:
                start, length = number, 0
            gathered.append(line)
            length += len(line)
            if length > MAX_DOCUMENT_BYTES + 1:
                raise too_long(f"{file.path}, line {start}")
        elif gathered:
            yield "line", start, "".join(gathered)
            gathered = []
    if gathered:
        yield "line", start, "".join(gathered)


def _is_csv_header(line: str) -> bool:
    names = re.findall(r"\w+", line) if _NAMES_IN_A_ROW.fullmatch(line) else []
    return any(is_named(name, None) for name in names)


def likely_format(path: Path, encoding: str) -> str:
    """Return the `format` that would give a file's text. Markup that no format can read is refused."""
    if likely := _table_format(_head(path, encoding)) or recognise(path, encoding):
        return likely
    refuse_markup(path, encoding)
    return "text"


def _head(path: Path, encoding: str) -> list[str]:
    return list(islice(filter(str.strip, read_lines(path, encoding)), 3))


def _table_format(head: list[str]) -> str | None:
    """Name the format, if these first lines are not prose: spreadsheets export tables as .txt."""
    first = head[0] if head else ""
    start = "".join(head).lstrip()
    records = [line.lstrip().startswith("{") and isinstance(parse_line(line), dict) for line in head]
    if _JSON_START.match(start) and not records[0]:
        return "json"
    if 2 * sum(records) > len(records) or any(records[:1]):
        return "jsonl"
    if "\t" in first and any(is_named(cell.strip('"\n'), None) for cell in first.split("\t")):
        return "tsv"
    return None
