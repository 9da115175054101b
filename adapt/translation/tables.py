"""Translating one column of a CSV, TSV or Excel table into another. All other cells stay as they are."""

import csv
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

import regex

from adapt.console import log
from adapt.corpus.readers.archives import package
from adapt.corpus.readers.common import File, is_named, library_errors, read_whole
from adapt.corpus.readers.delimited import dialect_of
from adapt.corpus.readers.languages import names_language
from adapt.corpus.readers.sheets import MAX_CELLS
from adapt.errors import AdaptError
from adapt.recipe.languages import language_name
from adapt.translation.direction import Direction
from adapt.translation.document import Document, encode_like

_USUAL_NAMES = ("text", "sentence", "source")
# The header must be in the first rows. This leaves room for a title above it.
_HEAD_ROWS = 10
# A spreadsheet program runs a CSV cell that starts like this, unless an apostrophe comes first.
_FORMULA = regex.compile(r"\s*[=+\-@](?![\d.,]*$)")
_ID = regex.compile(r"(?=.*[\d_/])[!-~]+")
# This stands for a number, a date or a formula in a sheet. No cell's text can have it.
_TAKEN = "\0"

Grid = list[list[str]]


@dataclass(frozen=True)
class _Plan:
    """Which cells are translated, and where their translations go. Rows and columns count from 0."""

    header: int | None
    source: int
    target: int
    rows: list[int]

    @classmethod
    def of(cls, grid: Grid, direction: Direction, column: str | None, place: str) -> Self:
        width = max(map(len, grid))
        grid = [row + [""] * (width - len(row)) for row in grid]
        header, source = _find_source(grid, direction, column, place)
        named = (
            index
            for index in range(width)
            if header is not None
            and _is_for(grid[header][index], [direction.to])
            and not _has_other_values(grid, header, index)
        )
        after_last = 1 + max(index for row in grid for index, cell in enumerate(row) if cell.strip())
        target = next((index for index in named if index != source), after_last)
        rows = [
            number
            for number in range(0 if header is None else header + 1, len(grid))
            if grid[number][source].strip() not in ("", _TAKEN)
            and not "".join(grid[number][target : target + 1]).strip()
        ]
        return cls(header, source, target, rows)

    def cells(self, grid: Grid, translations: Sequence[str], direction: Direction) -> dict[int, str]:
        """Return the new text of the target column by row, with a name for the column if it is new."""
        cells = dict(zip(self.rows, translations, strict=True))
        if self.header is not None and not "".join(grid[self.header][self.target :]).strip():
            cells[self.header] = language_name(direction.to)
        return cells


def read_delimited(path: Path, kind: str, direction: Direction, column: str | None) -> Document:
    text = read_whole(path, "utf-8")
    if not regex.search(r"\w", text):
        raise AdaptError(f"{path} has no text. Check the path.")
    lines = io.StringIO(text).readlines()
    names = [column] if column else [*_USUAL_NAMES, *map(language_name, direction.sources)]
    delimiter, is_quoted = dialect_of(lines, File(path, kind, path.name), names)
    if is_quoted:
        reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
        try:
            grid = list(reader)
        except csv.Error as error:
            raise AdaptError(f"{path}, line {reader.line_num}: a quote is out of place. Fix it.") from error
    else:
        grid = [line.removesuffix("\n").split(delimiter) for line in lines]
    if max(map(len, grid)) == 1:  # A single column shows no delimiter, so the new one gets the usual one.
        delimiter = "," if kind == "csv" else "\t"
    plan = _Plan.of(grid, direction, column, str(path))
    for row in plan.rows:
        if plan.header is not None and "".join(grid[row][len(grid[plan.header]) :]).strip():
            raise AdaptError(
                f"{path}, row {row + 1}: the row has more cells than the header. Put quotes around any cell "
                f"that contains {delimiter!r}."
            )

    def write(translations: Sequence[str], file: BinaryIO) -> None:
        for row, cell in plan.cells(grid, translations, direction).items():
            grid[row] += [""] * (plan.target + 1 - len(grid[row]))
            grid[row][plan.target] = f"'{cell}" if _FORMULA.match(cell) else cell
        for cells in grid[plan.header or 0 :]:
            cells += [""] * (plan.target + 1 - len(cells) if any(cells) else 0)
        table = io.StringIO()
        if is_quoted:
            csv.writer(table, delimiter=delimiter, lineterminator="\n").writerows(grid)
        else:
            table.writelines(delimiter.join(cells) + "\n" for cells in grid)
        file.write(encode_like(path, table.getvalue()))

    return Document([grid[row][plan.source] for row in plan.rows], write)


def read_workbook(path: Path, direction: Direction, column: str | None) -> Document:
    """Read every sheet that has a column to translate. Numbers, dates and formulas are not text."""
    from openpyxl import load_workbook
    from openpyxl.cell import MergedCell

    with library_errors(path, "XLSX"), package(path) as checked, checked.open("rb") as stream:
        book = load_workbook(stream, rich_text=True)
    sheets, errors = [], []
    for sheet in book.worksheets:
        if sheet.max_row * sheet.max_column > MAX_CELLS:
            raise AdaptError(f"{path}, sheet {sheet.title!r} has over {MAX_CELLS:,} cells. Save it as CSV.")
        grid = [[_cell_text(cell.value, cell.data_type) for cell in row] for row in sheet.iter_rows()]
        try:
            if regex.search(r"\w", "".join(map("".join, grid))):
                sheets.append((sheet, grid, _Plan.of(grid, direction, column, f"{path}, {sheet.title!r},")))
        except AdaptError as error:
            errors.append(error)
    if not sheets:
        raise errors[0] if errors else AdaptError(f"{path} has no text. Check the path.")
    for skipped in errors:
        log.warning("A sheet is left as it is. %s", skipped)

    def write(translations: Sequence[str], file: BinaryIO) -> None:
        remaining = iter(translations)
        for sheet, grid, plan in sheets:
            for row, text in plan.cells(grid, [next(remaining) for _ in plan.rows], direction).items():
                cell = sheet.cell(row + 1, plan.target + 1)
                if not isinstance(cell, MergedCell):
                    cell.value = text
                    cell.data_type = "s"  # Or openpyxl would save text that starts with "=" as a formula.
        book.save(file)

    return Document([grid[row][plan.source] for _, grid, plan in sheets for row in plan.rows], write)


def _cell_text(value: object, data_type: str) -> str:
    return "" if value is None else str(value) if data_type == "s" else _TAKEN


def _find_source(grid: Grid, direction: Direction, column: str | None, place: str) -> tuple[int | None, int]:
    """Return the header's row, if a name shows which it is, and the column to translate."""
    tests: list[Callable[[str], bool]] = [
        lambda name: _is_for(name, direction.sources),
        lambda name: any(is_named(name, usual) for usual in _USUAL_NAMES),
    ]
    if column and column.isdecimal() and 0 < int(column) <= len(grid[0]):
        header = next((found[0] for test in tests if (found := _find_name(grid, test))), None)
        return header, int(column) - 1
    for test in [lambda name: is_named(name, column)] if column else tests:
        if found := _find_name(grid, test):
            return found

    # Without a known name, the first row may be a header or a sentence, and so it is translated too.
    columns = [[cell for cell in cells if cell.strip()] for cells in zip(*grid, strict=True)]
    with_text = [index for index, cells in enumerate(columns) if 2 * sum(map(_is_text, cells)) > len(cells)]
    if len(with_text) == 1 and not column:
        return None, with_text[0]
    cause = f"has no column {column!r}" if column else "does not show which column to translate"
    listed = ", ".join(f"{index + 1} ({cells[0][:30]!r})" for index, cells in enumerate(columns) if cells)
    raise AdaptError(f"{place} {cause}. Give --column with the name or the number of one: {listed}.")


def _find_name(grid: Grid, test: Callable[[str], bool]) -> tuple[int, int] | None:
    """Return the row and the column of the first cell that passes the test and is in a header."""
    head = grid[:_HEAD_ROWS]
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in head]
    found = [
        (row, index)
        for row, cells in enumerate(head)
        for index, cell in enumerate(cells)
        # Only a title may stand above the header, so that a cell with the word "text" is not taken for it.
        if cell.strip() and (row == 0 or filled[row - 1] < filled[row]) and test(cell)
    ]
    # A name that is alone in its row may be the title of a wider table.
    found.sort(key=lambda cell: filled[cell[0]] == 1)
    return next((cell for cell in found if not _has_other_values(grid, *cell)), None)


def _has_other_values(grid: Grid, header: int, column: int) -> bool:
    """Return whether a column has only numbers or ids, as `id` may have although it is Indonesian's code."""
    cells = [row[column] for row in grid[header + 1 :] if row[column].strip()]
    return bool(cells) and not any(map(_is_text, cells))


def _is_for(name: str, languages: Sequence[str]) -> bool:
    """Return whether the name is a language's. A longer text, such as a title, may only mention it."""
    return len(name.split()) <= 2 and names_language(name, languages)


def _is_text(cell: str) -> bool:
    return any(map(str.isalpha, cell)) and not _ID.fullmatch(cell.strip())
