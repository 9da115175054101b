"""CSV and TSV, as spreadsheets and scripts really write them. Every cell stays the text that it is.

The `csv` module parses them. This module finds its settings: the delimiter, the line of the header, and
whether quotes enclose cells. Where a wrong guess would lose text unnoticed, it warns or asks for a key.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, partial
from itertools import islice
from typing import Any

from adapt.corpus.readers.common import (
    MAX_DOCUMENT_BYTES,
    BadRow,
    Columns,
    File,
    Notice,
    Rows,
    choose,
    is_named,
    read_lines,
    too_long,
)
from adapt.errors import AdaptError
from adapt.recipe import Source

# The header must be in the first lines. This leaves room for a title above it, and for records below it.
_HEAD_LINES = 50
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\uffff"  # A noncharacter, which no text holds.
_ID = re.compile(r"[\d\W]+|(?=.*[\d/])[!-~]+")
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')

Lines = Callable[[], Iterator[str]]
"""A function that starts a new pass over a table's lines."""


class _Likeness(IntEnum):
    """How much a line looks like a header, from least to most."""

    PROSE = 0
    SHORT = 1
    IDENTIFIER = 2


@dataclass(frozen=True)
class _Header:
    """A line read as a header, with one of the delimiters. Line 0 stands in for a missing one."""

    line: int
    delimiter: str
    cells: list[str]
    is_quoted: bool

    @property
    def names(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]

    @property
    def width(self) -> int:
        """The number of cells up to the last name. Spreadsheets add empty columns after it."""
        return max(index for index, cell in enumerate(self.cells, 1) if cell.strip())


def read_delimited(file: File, source: Source, columns: Columns) -> Rows:
    return read_table(partial(read_lines, file.path, source.encoding), file, source, columns)


def read_table(lines_of: Lines, file: File, source: Source, columns: Columns) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_DOCUMENT_BYTES))
    head = list(islice(lines_of(), _HEAD_LINES))
    if not re.search(rf'[^\s"{_DELIMITERS}]', "".join(head)):
        return  # A sheet of empty cells.
    header = _find_header(file, head, columns or ([source.column] if source.column else []), source.header)
    wanted = header.names if columns is not None else [_text_column(file, source, header, head)]
    positions = {name.strip(): header.cells.index(name) for name in wanted}
    is_guessed = not (source.column or columns) and source.header is None
    if any(re.search(r"\w", line.removeprefix("sep=")) for line in head[: header.line][:-1]):
        yield "line", header.line, Notice("this is the header, and the lines above it were skipped")
    elif header.line and is_guessed and _likeness(header) == _Likeness.SHORT and len(header.names) == 1:
        yield (
            "line",
            header.line,
            Notice("this line was read as the header. If it is not a header, set `header: false`"),
        )

    text_position = min(positions.values())
    min_cells = max(len(header.names), max(positions.values()) + 1)
    width = header.width
    # This takes a pass over the file, so it waits until a row needs it.
    padded_width = cache(lambda: _padded_width(lines_of, file, source, header))
    for line, row in _read_body(lines_of, file, source, header):
        if not isinstance(row, list):
            yield "line", line, row
            continue
        is_too_wide = len(row) > len(header.cells) and (
            _overflows(row, len(header.cells)) or len(row) != padded_width()
        )
        if is_too_wide or len(row) < min_cells:
            yield (
                "line",
                line,
                BadRow(f"the row has {len(row)} cells, but the header has {len(header.cells)}"),
            )
            continue
        if len(row) > width and _overflows(row, width):
            # The rest of an unquoted text and a note beside it look alike, so the row stays.
            spill = (
                "text after the last named column was left out. Put quotes around any cell that contains "
                f"{header.delimiter!r}, or name that column in the header"
            )
            yield "line", line, Notice(spill)
        if columns is None:
            yield "line", line, row[text_position]
        else:
            yield "line", line, {name: row[position] for name, position in positions.items()}


def dialect_of(lines: list[str], file: File, names: Sequence[str]) -> tuple[str, bool]:
    """Return a table's delimiter, and whether quotes enclose its cells, for a caller that rewrites it."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_DOCUMENT_BYTES))
    header = _find_header(file, lines[:_HEAD_LINES], names, has_header=None)
    try:
        is_quoted = file.format == "csv" or header.is_quoted or _tsv_is_quoted(lines.__iter__, file, header)
    except AdaptError:
        is_quoted = False  # Quotes that could be either are written back unchanged if they count as text.
    return header.delimiter, is_quoted


def _text_column(file: File, source: Source, header: _Header, head: list[str]) -> str:
    if header.line:
        return choose("column", source.column, header.cells, file.path)
    if source.column in header.cells:
        return source.column
    rows = [row.cells for row in _rows_of(head, header.delimiter) if len(row.cells) == len(header.cells)]
    columns = dict(zip(header.cells, zip(*rows, strict=True), strict=False))
    texts = [number for number, cells in columns.items() if _holds_text(cells)] or header.cells
    if not source.column and len(texts) == 1:
        return texts[0]
    listed = ", ".join(f"{number} ({cells[0][:30]!r})" for number, cells in columns.items())
    raise AdaptError(
        f"{file.path} has no header. Set the source's `column` to the number of the column with the text: "
        f"{listed}."
    )


def _holds_text(cells: Sequence[str]) -> bool:
    """Return False if the cells are mostly ids, dates, addresses or repeats, such as a language code."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    texts = {cell.casefold() for cell in filled if not _ID.fullmatch(cell)}
    return len(texts) > max(len(filled) / 2, 1)


def _overflows(row: list[str], width: int) -> bool:
    """Return whether the row has text beyond its first `width` cells."""
    return bool("".join(row[width:]).strip())


def _padded_width(lines_of: Lines, file: File, source: Source, header: _Header) -> int | None:
    """Find the rows' width, if all of them end in extra empty cells.

    If only some do, an unquoted delimiter in their text made the extra cell, and they are bad rows.
    """
    widths: Counter[int] = Counter()
    for _, row in _read_body(lines_of, file, source, header):
        if isinstance(row, list):
            if len(row) == len(header.cells):
                return None
            widths[len(row)] += len(row) > len(header.cells)
    return min(+widths) if widths.total() > 1 else None


def _read_body(
    lines_of: Lines, file: File, source: Source, header: _Header
) -> Iterator[tuple[int, list[str] | BadRow | Notice]]:
    quoting = source.quoting
    if quoting is None:
        quoting = file.format == "csv" or header.is_quoted or _tsv_is_quoted(lines_of, file, header)
    # With one column, the commas in an unquoted row are part of its text.
    delimiter = header.delimiter if len(header.cells) > 1 else _NO_DELIMITER
    rows = _parser(islice(lines_of(), header.line, None), delimiter, quoting)
    while True:
        start = header.line + rows.line_num + 1
        try:
            row = next(rows)
        except StopIteration:
            return
        except csv.Error as error:
            yield start, _quoting_error(error, file, start, header.line + rows.line_num)
            continue
        if source.quoting is None and _swallows_rows(row, delimiter):
            yield (
                start,
                Notice("a quoted cell seems to contain further rows. If it does, set `quoting: false`"),
            )
        # Files that were joined repeat their header.
        if "".join(row).strip() and (row != header.cells or len(row) == 1):
            yield start, row


def _parser(lines: Iterable[str], delimiter: str, quoting: bool, strict: bool = True) -> Any:
    style: Any = csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=delimiter, quoting=style, strict=strict, skipinitialspace=True)


def _quoting_error(error: csv.Error, file: File, start: int, end: int) -> BadRow:
    """Return a bad row for one broken line. An unclosed quote is an error, since it swallows good rows."""
    if "field limit" in str(error):
        raise too_long(f"{file.path}, line {start}") from error
    if start == end:
        return BadRow("a quote is out of place. If quotes are part of the text, set `quoting: false`")
    raise AdaptError(
        f"{file.path}, line {start}: a quote opens here and is not properly closed by line {end}. "
        "Fix the row. If quotes are part of the text, set `quoting: false` on the source."
    ) from error


def _swallows_rows(row: list[str], delimiter: str) -> bool:
    """Return whether two stray quotes may have made one cell of several rows."""
    lines = [line.split(delimiter) for line in delimiter.join(row).split("\n")]
    if len(lines) == 1 or len(row) == 1 or any(len(cells) != len(row) for cells in lines):
        return False
    others = [index for index, cell in enumerate(row) if "\n" not in cell]
    return all(_shape(cells[index]) == _shape(row[index]) for cells in lines for index in others)


def _shape(cell: str) -> tuple[int, bool, bool]:
    return cell.count(" "), cell.isdigit(), cell.isascii()


def _find_header(file: File, head: list[str], names: Sequence[str], has_header: bool | None) -> _Header:
    """Choose the header and its delimiter, by reading each line of `head` with each delimiter."""
    # The format's own delimiter comes first, and so wins a tie.
    delimiters = sorted(_DELIMITERS, key=lambda delimiter: (delimiter == "\t") != (file.format == "tsv"))
    if file.format not in ("csv", "tsv"):  # A sheet, whose cells are known.
        delimiters = [","]
    candidates = {delimiter: _rows_of(head, delimiter) for delimiter in delimiters}
    tables = list(filter(None, map(_table_in, candidates.values())))
    table = max(tables, key=len) if tables else candidates[delimiters[0]]
    # A number is a column's place, unless the top row has it as a name.
    places = {str(number + 1) for number in range(len(table[0].cells))} - set(table[0].cells)
    is_numbered = bool(names) and set(names) <= places
    if has_header is False or (has_header is None and is_numbered and _starts_with_a_record(table)):
        return _numbered(file, candidates)

    # Best is a row that has one of the names and fits the records below it.
    named = [row for rows in candidates.values() for row in rows if _is_header(row, rows, names)]
    if fitting := [row for row in named if _fits_records(row, head)]:
        # A name alone at the start of its line fits any file, and may be the title of a wider table.
        return min(fitting, key=lambda row: (not _overflows(row.cells, 1), row.line, -len(row.cells)))
    if named:
        return max(named, key=lambda row: (len(row.names), len(row.cells), -row.line))

    # No row has such a name. The top of the longest table is used, at least to list its columns in an error.
    top = table[0]
    if has_header is None and not names and len(top.names) > 1 and _starts_with_a_record(table):
        return _numbered(file, candidates)
    if names or has_header or len(top.names) > 1:
        return top
    # A title stands in the first cell, where pandas' header leaves the numbers' column without a name.
    if top.cells[0].strip() and any(map(_are_numbered, candidates.values())):
        return _numbered(file, candidates)
    return _sole_header(file, candidates[top.delimiter])


def _starts_with_a_record(table: list[_Header]) -> bool:
    """Return whether the top row has prose, or a number beside its words. pandas' header has only numbers."""
    numbers = sum(name.strip().isdecimal() for name in table[0].names)
    return _likeness(table[0]) == _Likeness.PROSE or 0 < numbers < len(table[0].names)


def _are_numbered(rows: list[_Header]) -> bool:
    numbered = sum(len(row.names) > 1 and row.cells[0].strip().isdecimal() for row in rows)
    return numbered > max(len(rows) / 2, 1)


def _numbered(file: File, candidates: dict[str, list[_Header]]) -> _Header:
    """Make a header of column numbers, with the delimiter that splits the most lines equally."""
    best, width, count = next(iter(candidates)), 1, 0
    for delimiter, rows in candidates.items():
        [(cells, lines)] = Counter(len(row.cells) for row in rows).most_common(1)
        # The commas in a TSV file belong to its text, unless they set off the rows' numbers.
        may_split = file.format != "tsv" or delimiter == "\t" or _are_numbered(rows)
        if cells > 1 and lines > max(count, len(rows) / 2) and may_split:
            best, width, count = delimiter, cells, lines
    return _Header(0, best, [str(number + 1) for number in range(width)], is_quoted=False)


def _fits_records(row: _Header, head: list[str]) -> bool:
    """Return whether at least half of the records below the row are as wide as it is."""
    width = row.width
    below = _parser(head[row.line :], row.delimiter, quoting=True, strict=False)
    records = [record for record in below if _overflows(record, 0)]
    fits = [len(record) >= width and not _overflows(record, width) for record in records]
    if records and len(head) == _HEAD_LINES:  # The last record may be incomplete.
        fits[-1] = not _overflows(records[-1], width)
    return any(fits) and 2 * sum(fits) >= len(fits)


def _sole_header(file: File, rows: list[_Header]) -> _Header:
    """Find the header of a single column that is not named `text`. It must not be a title or a document."""
    best, *others = sorted(rows[:3], key=_likeness, reverse=True)
    stands_out = all(_likeness(other) < _likeness(best) for other in others)
    if stands_out and _likeness(best) >= (_Likeness.SHORT if best is rows[0] else _Likeness.IDENTIFIER):
        return best
    raise AdaptError(
        f"{file.path}: cannot tell whether line {rows[0].line}, {rows[0].names[0][:40]!r}, is the header. "
        "Set the source's `column` to the header's text, or `header: false` if the file has none."
    )


def _rows_of(head: list[str], delimiter: str) -> list[_Header]:
    """Read each line that is not empty as if it were the header."""
    rows = []
    for number, line in enumerate(head, 1):
        cells: list[str] = next(_parser([line], delimiter, quoting=True, strict=False), [])
        rows.append(_Header(number, delimiter, cells, is_quoted=line.startswith('"')))
    return [row for row in rows if row.names]


def _is_header(row: _Header, rows: list[_Header], names: Sequence[str]) -> bool:
    if not any(is_named(cell, name) for cell in row.cells for name in names or ["text"]):
        return False
    # Directly below a row as full as itself, `text` is a value, as in a column of content types.
    above = [other for other in rows if other.line == row.line - 1]
    return bool(names) or not above or len(above[0].names) < max(len(row.names), 2)


def _table_in(rows: list[_Header]) -> list[_Header]:
    """Return the rows of the most common width, if they are most of the rows and start with names."""
    width, count = Counter(len(row.cells) for row in rows).most_common(1)[0]
    if len(rows[0].names) > 1 and len(rows[0].cells) >= width:
        return [row for row in rows if len(row.cells) == len(rows[0].cells)]
    table = [row for row in rows if len(row.cells) == width]
    top = next((index for index, row in enumerate(table) if len(row.names) > 1), 0)
    is_table = width > 1 and 2 * count > len(rows) and _likeness(table[top]) > _Likeness.PROSE
    return table[top:] if is_table else []


def _likeness(row: _Header) -> _Likeness:
    if all(name.isascii() and name.strip().isidentifier() for name in row.names):
        return _Likeness.IDENTIFIER
    short = all(len(name) <= 30 and len(name.split()) <= 3 and name[-1] not in ".?!।" for name in row.names)
    return _Likeness.SHORT if short else _Likeness.PROSE


def _tsv_is_quoted(lines_of: Lines, file: File, header: _Header) -> bool:
    """Return whether cells are quoted, as spreadsheets do and most scripts do not, from a deciding line."""
    ambiguous_line = None  # The first line that either could have written.
    lines = islice(enumerate(lines_of(), 1), header.line, None)
    for number, line in lines:
        if '"' not in line:
            continue
        cells = [cell.strip() for cell in line.split(header.delimiter)]
        with_quotes = [cell for cell in cells if '"' in cell]
        if len(cells) != len(header.cells):
            # A quoted cell was cut apart at a delimiter or line end within it.
            if any(cell[0] == '"' or cell[-1] == '"' for cell in with_quotes):
                return True
        elif all(map(_QUOTED_CELL.fullmatch, with_quotes)):
            if any('"' in cell[1:-1] for cell in with_quotes):
                return True  # Only a writer that quotes cells doubles the quotes in them.
            ambiguous_line = ambiguous_line or number
        elif _QUOTED_CELL.fullmatch(cells[-1] + '"'):
            ambiguous_line = ambiguous_line or number  # The cell may continue on the next line.
        elif len(cells) > 1 or not ambiguous_line:
            return False  # A bare quote, which a spreadsheet never writes.
    if ambiguous_line:
        raise AdaptError(
            f"{file.path}, line {ambiguous_line}: cannot tell whether these quotes enclose a cell or belong "
            "to its "
            "text. If a spreadsheet program saved the file, set `quoting: true` on the source. If not, set "
            "`quoting: false`."
        )
    return False
