"""Read the pairs of a `data.parallel` or `data.dictionary` source, from one file or from two."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby, islice, product, starmap
from typing import Any, Self, TypeVar

from adapt.corpus.folders import find_files
from adapt.corpus.pair_columns import Sides, Table, sides_of, texts_in
from adapt.corpus.readers.common import JOINED_VERSE, BadRow
from adapt.corpus.readers.dictionaries import IS_EXAMPLE
from adapt.corpus.records import Record, read_rows
from adapt.corpus.sources import SourceReader, content_digest, identify_source
from adapt.corpus.spellings import is_distinctive
from adapt.corpus.splits import Pair
from adapt.corpus.two_files import SideFiles, as_text, read_aligned
from adapt.errors import AdaptError
from adapt.files import Json
from adapt.recipe import Data, PairSource, Source
from adapt.recipe.languages import script_of

# The columns are chosen from the first rows of each file. More rows are read while a column is still empty.
_HEAD_ROWS = 200
_MAX_HEAD_ROWS = 50_000
# Moses escapes characters as HTML does, and some corpora have been escaped twice.
_ESCAPE = re.compile(r"&(?:amp;)*(amp|lt|gt|quot|apos|nbsp|#\d{1,7}|#x[\da-fA-F]{1,6});")
_SCRIPTURE_MARKUP = re.compile(
    r"\\[cv] \d|\\\+?(?:add|wj|nd|qt|it|w|f|x)\*|\\[fx] [+-] "
    r"|(?<!\S)\\(?:p|q\d?|s\d)(?!\S)|</?verse\b|osisID="
)

_Row = tuple[str, Record]
_Place = TypeVar("_Place")


def identify_pairs(data: Data, languages: Sequence[str]) -> Json:
    """Identify the bilingual sources by their content. Each is opened, so that a wrong key fails early."""

    def identify(source: PairSource, kind: str) -> Json:
        pairs = PairReader.of(source, sides_of(data, languages), kind).pairs
        if not source.files:
            return identify_source(source, lambda _: pairs())
        sides = list(map(SideFiles, source.files))
        if any(side.is_bible for side in sides):  # Their first pair is known only when both have been read.
            files = [side.identify() for side in sides]
        else:
            files = [identify_source(as_text(file), lambda _: pairs()) for file in source.files]
        return {"files": files, **source.chosen(include={"limit"})}

    lists = {"parallel": data.parallel, "dictionary": data.dictionary}
    return {f"data.{kind}": [identify(each, kind) for each in lists[kind]] for kind in lists if lists[kind]}


def is_unchanged_since_format_1(source: Source, identity: Json) -> bool:
    """Return whether the files that a run folder of format 1 read from this source are still the same."""
    sides = [as_text(side) for side in source.files] if isinstance(source, PairSource) else []
    if source.dataset:
        return False
    try:
        now = [content_digest(find_files(each, general_only=True)[0]) for each in sides or [source]]
    except AdaptError:
        return False
    return now == [each.get("content") for each in identity.get("files", [identity])]


@dataclass(kw_only=True)
class PairReader(SourceReader):
    """One pass over a bilingual source. It yields the pairs, and afterwards holds the counts and warnings."""

    source: PairSource = field(kw_only=False)
    sides: Sides
    kind: str | None = None
    """A dictionary gives its example sentences as `parallel`, its words as `dictionary`, and else both."""
    examples: list[tuple[str, Pair]] = field(default_factory=list)
    """The example sentences that were found beside the words, each with its place."""
    columns: dict[str, str] = field(default_factory=dict)
    """The columns that were used for `source` and `target` in the first file."""
    untranslated: int = 0
    """Rows with one side empty, or with a target side that is still in the pivot language."""

    @classmethod
    def of(cls, source: PairSource, sides: Sides, kind: str | None = None) -> Self:
        return cls(source, [code for side in sides for code in side.languages], sides=sides, kind=kind)

    @property
    def name(self) -> str:
        return " and ".join(SourceReader(file).name for file in self.source.files) or super().name

    def pairs(self) -> Iterator[tuple[str, Pair]]:
        """Yield each pair with its place."""
        names = [key for key in (self.source.source, self.source.target) if isinstance(key, str)]
        rows = self._rows_of_files() if self.source.files else read_rows(self, names)
        files = groupby(rows, lambda row: row[0].rpartition(", ")[0])
        is_empty = True
        for row in self.checked(chain.from_iterable(starmap(self._pairs_of_file, files))):
            is_empty = False
            yield row
        if is_empty and self.kind == "parallel" and not self.untranslated:
            raise AdaptError(
                f"{self.name} has no translated example sentences. Move it to `data.dictionary`."
            )
        if is_empty:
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
        cells = (
            ((place, record.get(IS_EXAMPLE)), [record.get(pivot), record.get(target)])
            for place, record in chain(head, rows)
        )
        for (place, is_example), sides in _join_verses(cells):
            if is_example is False and self.kind == "parallel":
                continue
            pairs = _paired(*(texts_in(_unescaped(side)) for side in sides))
            if isinstance(pairs, BadRow):
                self.good_rows -= 1
                self.skip(place, pairs)
            elif translated := [pair for pair in pairs if _is_translated(pair, foreign)]:
                if is_example and self.kind == "dictionary":
                    self.examples += [(place, pair) for pair in translated]
                else:
                    yield from ((place, pair) for pair in translated)
            else:
                self.untranslated += 1

    def _rows_of_files(self) -> Iterator[_Row]:
        """Yield the lines or verses of two files side by side, as the rows of a table."""
        size = 0
        pivot, target = map(SideFiles, self.source.files)
        for place, texts in _join_verses(read_aligned(pivot, target, self._note)):
            if not any(texts):
                self.empty_rows += 1
            # Beyond the limit, the lines are still counted.
            elif not self.source.limit or size < self.source.limit:
                size += len("".join(texts).encode(errors="replace"))
                self.good_rows += 1
                yield f"{self.name}, {place}", dict(zip(("source", "target"), texts, strict=True))


class ExampleReader(PairReader):
    """The example sentences that a dictionary's reader has found, as a source of sentence pairs."""

    @classmethod
    def after(cls, dictionary: PairReader) -> Self:
        return cls(
            dictionary.source,
            sides=dictionary.sides,
            examples=dictionary.examples,
            columns=dictionary.columns,
        )

    @property
    def name(self) -> str:
        return f"examples in {super().name}"

    def pairs(self) -> Iterator[tuple[str, Pair]]:
        return iter(self.examples)


def _join_verses(rows: Iterable[tuple[_Place, list[Any]]]) -> Iterator[tuple[_Place, list[Any]]]:
    """Where one side has joined a verse to the one before, do so on the other side too."""
    held = None
    for place, cells in rows:
        if JOINED_VERSE not in cells:
            if held:
                yield held
            held = place, cells
        elif held:
            parts = zip(held[1], ("" if cell == JOINED_VERSE else cell for cell in cells), strict=True)
            held = held[0], [f"{start or ''} {part or ''}".strip(" ") for start, part in parts]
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


def _unescaped(cell: object) -> object:
    if isinstance(cell, list):
        return list(map(_unescaped, cell))
    return _ESCAPE.sub(lambda found: html.unescape(f"&{found[1]};"), cell) if isinstance(cell, str) else cell


def _paired(pivots: list[str], targets: list[str]) -> list[Pair] | BadRow:
    """Pair the texts of two cells. One list is a word's translations; two lists are aligned sentences."""
    text = " ".join(pivots + targets)
    if text.encode(errors="ignore").decode() != text:
        return BadRow("invalid Unicode (half of a surrogate pair)")
    if markup := _SCRIPTURE_MARKUP.search(text):
        return BadRow(
            f"USFM or OSIS markup ({markup[0]}). Give the Bibles' own files as `source` and `target`"
        )
    if len(pivots) < 2 or len(targets) < 2:
        return [Pair(*sides) for sides in product(pivots, targets)]
    if len(pivots) != len(targets):
        return BadRow(f"{len(pivots)} sentences on one side and {len(targets)} on the other")
    return list(map(Pair, pivots, targets))


def _is_translated(pair: Pair, foreign_scripts: set[str | None]) -> bool:
    # A name or a loanword may be its own translation.
    is_copy = pair.pivot == pair.target and is_distinctive(pair.pivot)
    return bool(pair.pivot) and not is_copy and not foreign_scripts.issuperset(map(script_of, pair.target))
