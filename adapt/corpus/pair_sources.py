"""Read the pairs of a `data.parallel` or `data.dictionary` source, from a table or two aligned files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby, islice, product, zip_longest
from typing import Self

from adapt.corpus.folders import find_files
from adapt.corpus.pair_columns import Sides, Table, sides_of, texts_in
from adapt.corpus.readers.common import BadRow, read_lines
from adapt.corpus.records import Record, read_rows
from adapt.corpus.sources import SourceReader, identify_source
from adapt.corpus.spellings import is_distinctive
from adapt.corpus.splits import Pair
from adapt.errors import AdaptError
from adapt.files import Json
from adapt.recipe import Data, PairSource, Source
from adapt.recipe.languages import script_of

# The columns are chosen from the first rows of each file. More rows are read while a column is still empty.
_HEAD_ROWS = 200
_MAX_HEAD_ROWS = 50_000
# In the eBible corpus, this line stands for a verse that is translated together with the one before.
_JOINED_VERSE = "<range>"

_Row = tuple[str, Record]
_Lines = tuple[int, list[str]]
"""A line's number, and its text in each of two files."""


def identify_pairs(data: Data, languages: Sequence[str]) -> Json:
    """Identify the bilingual sources by their content. Each is opened, so that a wrong key fails early."""

    def identify(source: PairSource) -> Json:
        pairs = PairReader.of(source, sides_of(data, languages)).pairs
        if not source.files:
            return identify_source(source, lambda _: pairs())
        files = [identify_source(_as_text(file), lambda _: pairs()) for file in source.files]
        return {"files": files, **source.chosen(include={"limit"})}

    lists = {"data.parallel": data.parallel, "data.dictionary": data.dictionary}
    return {key: list(map(identify, sources)) for key, sources in lists.items() if sources}


@dataclass(kw_only=True)
class PairReader(SourceReader):
    """One pass over a bilingual source. It yields the pairs, and afterwards holds the counts and warnings."""

    source: PairSource = field(kw_only=False)
    sides: Sides
    columns: dict[str, str] = field(default_factory=dict)
    """The columns that were used for `source` and `target` in the first file."""
    untranslated: int = 0
    """Rows with one side empty, or with a target side that is still in the pivot language."""

    @classmethod
    def of(cls, source: PairSource, sides: Sides) -> Self:
        return cls(source, [code for side in sides for code in side.languages], sides=sides)

    @property
    def name(self) -> str:
        return " and ".join(SourceReader(file).name for file in self.source.files) or super().name

    def pairs(self) -> Iterator[tuple[str, Pair]]:
        """Yield each pair with its place."""
        names = [key for key in (self.source.source, self.source.target) if isinstance(key, str)]
        rows = self._rows_of_files() if self.source.files else read_rows(self, names)
        for file, its_rows in groupby(rows, lambda row: row[0].rpartition(", ")[0]):
            yield from self._pairs_of_file(file, its_rows)
        if self.untranslated == self.good_rows:
            raise AdaptError(
                f"{self.name} has no row with text in both languages. Check the `source` and `target` keys."
            )

    def _pairs_of_file(self, name: str, rows: Iterator[_Row]) -> Iterator[tuple[str, Pair]]:
        head = _head(rows)
        table = Table.of(name, [record for _, record in head])
        pivot, target = table.choose(self.source, self.sides)
        self.columns = self.columns or {"source": pivot, "target": target}
        # Where the scripts differ, this detects a header, or a row that was left in the pivot language.
        foreign = {None, table.scripts[pivot]} - {table.scripts[target]}
        for place, record in chain(head, rows):
            pairs = _paired(texts_in(record.get(pivot)), texts_in(record.get(target)))
            if isinstance(pairs, BadRow):
                self.good_rows -= 1
                self.skip(place, pairs)
            elif translated := [pair for pair in pairs if _is_translated(pair, foreign)]:
                yield from ((place, pair) for pair in translated)
            else:
                self.untranslated += 1

    def _rows_of_files(self) -> Iterator[_Row]:
        """Yield the lines of two files side by side, as the rows of a table."""
        size = 0
        for number, lines in _join_verses(self._side_by_side()):
            if not any(lines):
                self.empty_rows += 1
            # Beyond the limit, the lines are still counted.
            elif not self.source.limit or size < self.source.limit:
                size += len("".join(lines).encode())
                self.good_rows += 1
                yield f"{self.name}, line {number}", dict(zip(("source", "target"), lines, strict=True))

    def _side_by_side(self) -> Iterator[_Lines]:
        counts, unpaired = [0, 0], False
        for number, lines in enumerate(zip_longest(*map(_lines_of, self.source.files)), 1):
            if None not in lines:
                counts = [number, number]
                yield number, list(lines)
            else:
                counts[1 - lines.index(None)] = number
                unpaired |= any(lines)  # Blank lines at the end of one file shift nothing.
        if unpaired:
            raise AdaptError(
                f"{self.source.source} has {counts[0]:,} lines and {self.source.target} has {counts[1]:,}, "
                "so they are not aligned. Put each line and its translation at the same line number in "
                "both files. Leave a blank line where a translation is missing."
            )


def _as_text(file: Source) -> Source:
    """Force the plain text format, since the suffix of an aligned file is usually a language code."""
    return file.model_copy(update={"format": "text"})


def _lines_of(side: Source) -> Iterator[str]:
    files, _ = find_files(_as_text(side))
    return (line.strip(" \t\n") for file in files for line in read_lines(file.path, side.encoding))


def _join_verses(numbered: Iterator[_Lines]) -> Iterator[_Lines]:
    """Where one file has joined a verse to the one before, do so in the other too."""
    held: _Lines | None = None
    for number, lines in numbered:
        if held and _JOINED_VERSE in lines:
            parts = ("" if line == _JOINED_VERSE else line for line in lines)
            held = held[0], [f"{start} {part}".strip(" ") for start, part in zip(held[1], parts, strict=True)]
        else:
            if held:
                yield held
            held = number, lines
    if held:
        yield held


def _head(rows: Iterator[_Row]) -> list[_Row]:
    """Take a file's first rows, and more while a column is empty, as in a Bible with one Testament."""
    head: list[_Row] = []
    filled: dict[str, bool] = {}
    while len(head) < _MAX_HEAD_ROWS:
        batch = list(islice(rows, _HEAD_ROWS))
        head += batch
        for column in {column for _, record in batch for column in record}:
            cells = (record.get(column) for _, record in batch)
            count = sum(cell is not None and bool(str(cell).strip()) for cell in cells)
            filled[column] = filled.get(column, False) or count > 1
        if not batch or all(filled.values()):
            break
    return head


def _paired(pivots: list[str], targets: list[str]) -> list[Pair] | BadRow:
    """Pair the texts of two cells. One list is a word's translations; two lists are aligned sentences."""
    text = "".join(pivots + targets)
    if text.encode(errors="ignore").decode() != text:
        return BadRow("invalid Unicode (half of a surrogate pair)")
    if len(pivots) < 2 or len(targets) < 2:
        return [Pair(*sides) for sides in product(pivots, targets)]
    if len(pivots) != len(targets):
        return BadRow(f"{len(pivots)} sentences on one side and {len(targets)} on the other")
    return list(map(Pair, pivots, targets))


def _is_translated(pair: Pair, foreign_scripts: set[str | None]) -> bool:
    # A name or a loanword may be its own translation.
    is_copy = pair.pivot == pair.target and is_distinctive(pair.pivot)
    return bool(pair.pivot) and not is_copy and not foreign_scripts.issuperset(map(script_of, pair.target))
