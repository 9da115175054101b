"""Excel and OpenDocument spreadsheets. A sheet is read as its CSV would be, so one rule finds the header."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any

from adapt.corpus.readers.archives import MAX_PACKAGE_BYTES, package
from adapt.corpus.readers.common import Columns, File, Rows, choose, library_errors
from adapt.corpus.readers.delimited import read_table
from adapt.corpus.readers.documents import opendocument_body
from adapt.errors import AdaptError
from adapt.recipe import Source

# A sheet is held in memory. The limits on rows and columns are the same as Excel's.
MAX_ROWS, MAX_COLUMNS, MAX_CELLS, MAX_CHARACTERS = 2**20, 2**14, 20_000_000, 200_000_000

Row = tuple[int, list[str]]
"""The index of a non-empty row, counted from 0, and its cells."""
Sheet = Callable[[], Iterable[Row]]


def read_xlsx(file: File, source: Source, columns: Columns) -> Rows:
    from openpyxl import load_workbook

    with (
        library_errors(file.path, "XLSX"),
        package(file.path, max_markup=MAX_PACKAGE_BYTES) as path,
        path.open("rb") as stream,  # Given a path, openpyxl judges the file by its suffix.
        closing(load_workbook(stream, read_only=True, data_only=True)) as book,
    ):
        lines = _lines({sheet.title: partial(_xlsx_rows, sheet) for sheet in book.worksheets}, file, source)
    yield from _read(lines, file, source, columns)


def _xlsx_rows(sheet: Any) -> Iterator[Row]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # Some writers state them wrongly.
    for number, row in enumerate(islice(sheet.iter_rows(), MAX_ROWS)):
        # Excel writes a carriage return as `_x000D_`. A cell of type "e" is an error such as #N/A.
        values = (None if cell.data_type == "e" else cell.value for cell in row)
        if cells := _trimmed(["" if value is None else unescape(str(value)) for value in values]):
            yield number, cells


def read_ods(file: File, source: Source, columns: Columns) -> Rows:
    with library_errors(file.path, "ODS"):
        tables = opendocument_body(file).tables
        lines = _lines({str(table.name): partial(_ods_rows, table) for table in tables}, file, source)
    yield from _read(lines, file, source, columns)


def _ods_rows(table: Any) -> Iterator[Row]:
    """Yield the rows. `iter_values` would expand the billion empty cells that LibreOffice writes as one."""
    number = 0
    for row in table.get_elements(".//table:table-row"):
        cells: list[str] = []
        empty = 0
        for cell in row.children:
            repeats = int(cell.get_attribute("table:number-columns-repeated") or 1)
            text = "\n".join(paragraph.inner_text for paragraph in cell.get_elements("text:p"))
            if not text:
                empty += repeats
            elif len(cells) + empty + repeats > MAX_COLUMNS:
                raise ValueError(f"row {number + 1} has over {MAX_COLUMNS:,} columns")
            else:
                cells += [""] * empty + [text] * repeats
                empty = 0
        repeats = int(row.get_attribute("table:number-rows-repeated") or 1)
        if cells:
            yield from ((number + repeat, cells) for repeat in range(repeats))
        number += repeats


def _trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _lines(sheets: dict[str, Sheet], file: File, source: Source) -> list[str]:
    """Return each row of the chosen sheet as CSV."""
    filled = [name for name, sheet in sheets.items() if any(sheet())]
    if not filled:
        return []
    rows: dict[int, list[str]] = {}
    width = characters = 0
    for number, row in sheets[choose("table", source.table, filled, file.path)]():
        rows[number] = row
        width = max(width, len(row))
        characters += sum(map(len, row))
        if number >= MAX_ROWS or width * len(rows) > MAX_CELLS or characters > MAX_CHARACTERS:
            raise AdaptError(
                f"{file.path}, row {number + 1}: the sheet is over the limit of {MAX_ROWS:,} rows, "
                f"{MAX_CELLS:,} cells or {MAX_CHARACTERS:,} characters. Save it as CSV."
            )
    return [_as_csv(rows[number], width) if number in rows else "\n" for number in range(max(rows) + 1)]


def _as_csv(cells: list[str], width: int) -> str:
    line = io.StringIO(newline=None)  # Line ends become LF, as in any other file.
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(cells + [""] * (width - len(cells)))
    return line.getvalue()


def _read(lines: list[str], file: File, source: Source, columns: Columns) -> Rows:
    rows = read_table(lines.__iter__, file, source.model_copy(update={"quoting": True}), columns)
    return (("row", number, value) for _, number, value in rows)
