"""Read a source whose `source` and `target` are files or folders: two Bibles, or texts aligned by line."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice, zip_longest
from pathlib import Path

from adapt.corpus.folders import find_files
from adapt.corpus.readers.common import File, NoUsableText, plain_suffix, read_lines
from adapt.corpus.readers.json_files import read_json
from adapt.corpus.readers.language_formats import is_reference_list, language_format
from adapt.corpus.readers.plain_text import likely_format
from adapt.corpus.readers.scripture import (
    EBIBLE_LINES,
    LEFTOVER_MARKUP,
    LEFTOVER_WARNING,
    VERSE_READERS,
    ebible_verses,
)
from adapt.corpus.sources import content_digest
from adapt.corpus.verse_pairs import Books, gather_books, pair_verses, renumbered
from adapt.errors import AdaptError
from adapt.files import Json
from adapt.recipe import Source

_EXAMPLES = 5
# Up to this many blank lines may be at a file's end by accident. More are untranslated lines.
_STRAY_BLANK_LINES = 3

Aligned = Iterator[tuple[str, list[str]]]
"""A place, such as a line or a verse, with its text on each side."""


def as_text(side: Source) -> Source:
    """Force the plain text format, since the suffix of an aligned file is usually a language code."""
    return side.model_copy(update={"format": "text"})


class SideFiles:
    """The files of one side."""

    def __init__(self, source: Source) -> None:
        self.source = source
        files, _ = find_files(as_text(source))
        is_alone = len(files) == 1
        formats = (language_format(file.path, source.encoding, is_named=is_alone) for file in files)
        versifications = tuple(file.path for file in files if plain_suffix(file.path) == ".vrs")
        books = [
            replace(file, format=name, companions=versifications)
            for file, name in zip(files, formats, strict=True)
            if name in VERSE_READERS
        ]
        self.is_bible = bool(books)
        self.files = books or files

    @property
    def reference_list(self) -> Path | None:
        """The `vref.txt` beside a file in eBible's format."""
        beside = sorted(self.files[0].path.parent.glob("[vV][rR][eE][fF].*"))
        return None if self.is_bible else next(filter(is_reference_list, beside), None)

    def identify(self) -> Json:
        references = tuple(filter(None, [self.reference_list]))
        files = (replace(file, companions=file.companions + references) for file in self.files)
        return {**self.source.chosen(include={"encoding"}), "content": content_digest(files)}

    def lines(self) -> Iterator[str]:
        for file in self.files:
            yield from _lines_of(file, self.source)

    def ebible(self, reference_list: Path | None = None) -> Books | None:
        """Return the books, if this side is in eBible's format."""
        verses = ebible_verses(list(islice(self.lines(), 2 * EBIBLE_LINES)), reference_list)
        return None if verses is None else gather_books([(self.files[0], verses)])

    def books(self, note: Callable[[str], None]) -> Books:
        if not self.is_bible:
            books = self.ebible(self.reference_list) or self.ebible()
            if books is None:
                raise AdaptError(
                    f"{self.source.path} has no verse references, so it cannot be paired with a Bible. Use "
                    f"USFM, USX, OSIS, or eBible's format: {EBIBLE_LINES:,} lines, or one line for each line "
                    "of a vref.txt in the same folder."
                )
            return books
        verses = []
        for file in self.files:
            try:
                verses.append((file, VERSE_READERS[file.format](file, self.source)))
            except NoUsableText as error:
                if len(self.files) == 1:
                    raise
                note(str(error).replace(str(file.path), file.name))
        return renumbered(gather_books(verses), self.files[0].companions)


def read_aligned(pivot: SideFiles, target: SideFiles, note: Callable[[str], None]) -> Aligned:
    """Yield the two sides' texts together. `note` is given the warnings."""
    if pivot.is_bible or target.is_bible or (pivot.ebible() and target.ebible()):
        return _by_verse(pivot, target, note)
    return _by_line(pivot, target)


def _by_verse(pivot: SideFiles, target: SideFiles, note: Callable[[str], None]) -> Aligned:
    books = pivot.books(note), target.books(note)
    if not books[0].keys() & books[1].keys():
        listed = [", ".join(islice(each, _EXAMPLES)) or "no verses" for each in books]
        raise AdaptError(
            f"{pivot.source.path} ({listed[0]}) and {target.source.path} ({listed[1]}) have no book in "
            "common. Check both paths."
        )
    name = target.source.path and target.source.path.name
    if only_target := [book for book in books[1] if book not in books[0]]:
        note(
            f"{name}: books that the other Bible lacks are left out: {', '.join(only_target)}. To train on "
            "their text, add this Bible to `data.target` too."
        )
    passages, left_out = pair_verses(*books)
    if left_out:
        note(
            f"{name}: places left out because the two Bibles number their verses differently: "
            f"{len(left_out):,} ({'; '.join(left_out[:_EXAMPLES])}). If a Bible follows neither the English "
            "nor the original versification, put its .vrs file from Paratext into its folder."
        )
    for passage in passages:
        if any(map(LEFTOVER_MARKUP.search, passage.texts)):
            note(f"{name}: {LEFTOVER_WARNING}.")
        elif passage.is_paired:
            yield str(passage), passage.texts
        elif passage.texts[1]:  # Half of a merged verse is no translation, so this counts as untranslated.
            yield str(passage), ["", passage.texts[1]]


def _by_line(pivot: SideFiles, target: SideFiles) -> Aligned:
    counts, last_texts = [0, 0], [0, 0]
    for number, lines in enumerate(zip_longest(pivot.lines(), target.lines()), 1):
        for side, line in enumerate(lines):
            counts[side] += line is not None
            last_texts[side] = number if line else last_texts[side]
        if None not in lines:
            yield f"line {number}", list(lines)
    paths = pivot.source.path, target.source.path
    if max(last_texts) > min(counts):  # Blank lines at the end of one file shift nothing.
        raise AdaptError(
            f"{paths[0]} has {counts[0]:,} lines and {paths[1]} has {counts[1]:,}, so they are not aligned. "
            "Put each line and its translation at the same line number in both files. Leave a blank line "
            "where a translation is missing."
        )
    if 0 < max(last_texts) - min(last_texts) <= _STRAY_BLANK_LINES:
        raise AdaptError(
            f"The text of {paths[0]} ends at line {last_texts[0]:,} and that of {paths[1]} at line "
            f"{last_texts[1]:,}, so a line may be missing, which would shift every later pair. Put a blank "
            "line where the translation is missing. If it is missing at the very end, delete the lines after "
            f"line {min(last_texts):,} from both files."
        )


def _lines_of(file: File, source: Source) -> Iterator[str]:
    try:
        content = language_format(file.path, source.encoding, is_named=True)
        content = content or likely_format(file.path, source.encoding)
    except NoUsableText:
        content = "markup"
    if content in ("json", "jsonl"):
        rows = read_json(replace(file, format=content), source, None)
        return (text.strip() if isinstance(text, str) else "" for _, _, text in rows)
    if content != "text":
        raise AdaptError(
            f"{file.location} looks like {content}, not like plain text with a sentence on each line. Save "
            "only its text. If one file holds both languages, give it as `path`."
        )
    # As for `wc -l`, only LF ends a line, unless the whole file uses CR.
    lines = read_lines(file.path, source.encoding, newline="\n")
    head = list(islice(lines, 2))
    if len(head) == 1:
        head = head[0].removesuffix("\n").removesuffix("\r").split("\r")
    return (re.sub(r"\r[\r ]*", " ", line.strip(" \t\r\n")) for line in chain(head, lines))
