"""The verses of a Bible in USFM, USX, OSIS or eBible's format, without notes, headings and introductions."""

import io
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import groupby, islice, pairwise
from pathlib import Path
from typing import Any

from adapt.corpus.readers.common import (
    JOINED_VERSE,
    File,
    Notice,
    NoUsableText,
    library_errors,
    read_whole,
)
from adapt.recipe import Source

Number = tuple[int, int]
"""A chapter and a verse."""

EBIBLE_LINES = 41_899
LEFTOVER_MARKUP = re.compile(r"\\[a-z]|</?[a-z]+[^<>]*[/\"]>|</[a-z]+>|<br>")
"""What an earlier conversion between formats may have left within a verse's text."""
LEFTOVER_WARNING = "a verse is left out because its text contains markup"
# In the order of the USFM book codes.
_OSIS_BOOKS = """
    Gen Exod Lev Num Deut Josh Judg Ruth 1Sam 2Sam 1Kgs 2Kgs 1Chr 2Chr Ezra Neh Esth Job Ps Prov Eccl Song Isa
    Jer Lam Ezek Dan Hos Joel Amos Obad Jonah Mic Nah Hab Zeph Hag Zech Mal Matt Mark Luke John Acts Rom 1Cor
    2Cor Gal Eph Phil Col 1Thess 2Thess 1Tim 2Tim Titus Phlm Heb Jas 1Pet 2Pet 1John 2John 3John Jude Rev Tob
    Jdt EsthGr Wis Sir Bar EpJer PrAzar Sus Bel 1Macc 2Macc 3Macc 4Macc 1Esd 2Esd PrMan AddPs
"""
_CANONICAL_BOOKS = 66
_OSIS_ID = re.compile(r"(\w+)\.(\d+)\.(\d+)")
_REFERENCE = re.compile(r"(\w{3}) (\d+):(\d+)")
# Psalm 119 has 176 verses. A larger number is a typing error.
_MAX_VERSE = 200

_TAGGED_WORD = re.compile(r"\\\+?w ([^|\\]*)(?:\|[^\\]*)?\\\+?w\*")
_ATTRIBUTES_OR_BAR = re.compile(
    r'(\\\+?(?:w|rb|fig|xt|jmp|ref|\w+-[se])\b[^\\]*|\\\||\|\s*[\w-]+\s*=\s*")|\|'
)


@dataclass
class Verse:
    book: str
    """The USFM code, such as `1JN`."""
    numbers: list[Number]
    """Several, if the translators have merged verses."""
    text: str = ""


class _Walk(ABC):
    """Collects verses from a tree in which a verse starts at a marker, and may cross other elements."""

    def __init__(self) -> None:
        self.verses: list[Verse] = []
        self.current: Verse | None = None
        self.hidden_by: Any = None

    @abstractmethod
    def enter(self, name: str, element: Any) -> None:
        """Start or end a verse, if the element is a marker."""

    @abstractmethod
    def hides(self, name: str, element: Any) -> bool:
        """Return whether the element's text is not scripture."""

    @abstractmethod
    def separates_words(self, name: str) -> bool: ...

    def start(self, book: str, numbers: list[Number]) -> None:
        self.current = Verse(book, numbers)
        self.verses.append(self.current)
        self.hidden_by = None  # A heading or a note that was never closed ends here.

    def add(self, text: str | None) -> None:
        if text and self.current and self.hidden_by is None:
            self.current.text += text

    def visit(self, element: Any) -> None:
        name = element.tag.rpartition("}")[2]
        space = " " if self.separates_words(name) else ""
        self.enter(name, element)
        self.add(space)
        if self.hidden_by is None and self.hides(name, element):
            self.hidden_by = element
        self.add(element.text)
        for child in element:
            self.visit(child)
            self.add(child.tail)
        if self.hidden_by is element:
            self.hidden_by = None
        self.add(space)
        if name == "verse" and (element.text or len(element)):
            self.current = None

    def result(self) -> list[Verse]:
        for verse in self.verses:
            verse.text = re.sub(r"[ \t\r\n]+", " ", verse.text).strip()
        return [verse for verse in self.verses if verse.text]


class _UsxWalk(_Walk):
    def __init__(self) -> None:
        from usfmtc.usfmparser import Grammar

        super().__init__()
        self.categories = Grammar.marker_categories
        self.book = ""
        self.chapter = 1

    def enter(self, name: str, element: Any) -> None:
        if name not in ("book", "chapter", "verse"):
            return
        self.current = None
        # As in `4`, `4a`, `4-6` and `4,5`.
        numbers = list(map(int, re.findall(r"\d+", element.get("number", ""))))
        if name == "book":
            self.book, self.chapter = element.get("code", "").upper(), 1
        elif name == "chapter" and numbers:
            self.chapter = numbers[0]
        elif numbers:
            if max(numbers) > _MAX_VERSE:
                raise ValueError(f"{self.book} {self.chapter} has a verse numbered {max(numbers)}")
            self.start(self.book, [(self.chapter, n) for n in range(min(numbers), max(numbers) + 1)])

    def hides(self, name: str, element: Any) -> bool:
        style = element.get("style", "")
        if name == "para":
            # A Psalm's title (`d`) is a heading, unless it has a verse number.
            return style in ("d", "qd") or self.categories.get(style) not in ("versepara", "list")
        is_reference = style in ("rq", "va", "vp", "ca", "fm", "xt")
        is_pronunciation = style == "pro"
        return is_reference or is_pronunciation or name in ("note", "figure", "sidebar")

    def separates_words(self, name: str) -> bool:
        return name in ("para", "cell", "optbreak")


class _OsisWalk(_Walk):
    def __init__(self) -> None:
        from usfmtc.reference import allbooks

        super().__init__()
        self.codes = dict(zip(_OSIS_BOOKS.lower().split(), allbooks, strict=False))

    def enter(self, name: str, element: Any) -> None:
        if name == "q":
            self.add(element.get("marker"))
        elif name == "milestone" and element.get("type") in ("line", "x-p"):
            self.add(" ")
        elif name in ("verse", "chapter"):
            self.current = None
            ids = _OSIS_ID.findall(element.get("osisID") or element.get("sID", ""))
            if ids and not element.get("eID"):
                book = ids[0][0].lower()
                numbers = [(int(chapter), int(verse)) for _, chapter, verse in ids]
                self.start(self.codes.get(book, book), numbers)

    def hides(self, name: str, element: Any) -> bool:
        return name in ("note", "title", "head", "speaker", "figure", "index", "rdg")

    def separates_words(self, name: str) -> bool:
        return name in ("p", "l", "lg", "lb", "div", "item", "cell", "title")


def usfm_verses(file: File, source: Source) -> list[Verse]:
    from usfmtc import USX

    text = read_whole(file.path, source.encoding)
    text = re.sub(r"\\\+?[A-Z]+\d?\b", lambda marker: marker[0].lower(), text)
    if not re.search(r"\\id\s+\w{3}", text):
        raise NoUsableText(
            f"{file.path} is neither a book of the Bible nor a Toolbox dictionary. A book starts with its "
            r"code, as in `\id MAT`, and a dictionary's entries start with `\lx`."
        )
    # Some Bibles tag every word with Strong's number, which makes parsing many times slower.
    text = _TAGGED_WORD.sub(r"\1", text)
    # People type a bar for the danda, and the parser would drop the text after it as an attribute.
    text = _ATTRIBUTES_OR_BAR.sub(lambda found: found[1] or r"\|", text)
    # The space on either side of a number is often missing.
    text = re.sub(r"\\([cv])\s*(\d+[a-f]?(?![a-z])(?:\u200f?[-–,]\d+[a-f]?)*|\d+)[ \t]*", r"\\\1 \2 ", text)
    walk = _UsxWalk()
    with library_errors(file.path, "USFM"):
        # The parser's time grows with the square of its input, so it is given one chapter at a time.
        for part in re.split(r"(?=\\(?:id|c)\s)", text):
            if part.startswith(("\\id", "\\c")):
                walk.visit(USX.fromUsfm(io.StringIO(part + "\n")).xml)
    return walk.result()


def _xml_verses(walk: _Walk, file: File, source: Source) -> list[Verse]:
    from lxml import etree

    # The file is read whole, since a verse may cross any element.
    text = read_whole(file.path, source.encoding).lstrip()
    parser = etree.XMLParser(encoding="utf-8", remove_comments=True, remove_pis=True)
    with library_errors(file.path, file.format.upper()):
        walk.visit(etree.fromstring(text.encode(), parser))
    return walk.result()


VERSE_READERS: dict[str, Callable[[File, Source], list[Verse]]] = {
    "usfm": usfm_verses,
    "usx": lambda file, source: _xml_verses(_UsxWalk(), file, source),
    "osis": lambda file, source: _xml_verses(_OsisWalk(), file, source),
}


def chapters(file: File, source: Source) -> Iterator[str | Notice]:
    """Yield each chapter as a paragraph, with a verse on each line."""
    verses = VERSE_READERS[file.format](file, source)
    for _, chapter in groupby(verses, lambda verse: (verse.book, verse.numbers[0][0])):
        lines = []
        for verse in chapter:
            if LEFTOVER_MARKUP.search(verse.text):
                yield Notice(LEFTOVER_WARNING)
            else:
                lines.append(verse.text)
        yield "\n".join(lines)


def ebible_verses(lines: list[str], reference_list: Path | None) -> list[Verse] | None:
    """Return the verses of a file with one on each line, or None if it has the wrong number of lines."""
    references = _ebible_references()
    if reference_list:
        listed = _REFERENCE.findall(read_whole(reference_list, "utf-8"))
        references = [(book.upper(), (int(chapter), int(verse))) for book, chapter, verse in listed]
    if len(lines) < len(references) or any(lines[len(references) :]):
        return None
    verses: list[Verse] = []
    for (book, number), line in zip(references, lines, strict=False):
        if line != JOINED_VERSE:
            verses.append(Verse(book, [number], line))
        elif verses:
            verses[-1].numbers.append(number)
    return [verse for verse in verses if verse.text]


@cache
def _ebible_references() -> list[tuple[str, Number]]:
    """Return the references of eBible's lines, which follow the original versification.

    In the deuterocanonical books eBible's list differs from usfmtc's, so those lines keep only their number.
    """
    from usfmtc.versification import cached_versification

    references = [
        (book, (chapter, verse))
        for book, totals in islice(cached_versification("org").vnums.items(), _CANONICAL_BOOKS)
        for chapter, (before, after) in enumerate(pairwise(totals), 1)
        for verse in range(1, after - before + 1)
    ]
    return references + [("line", (line, 1)) for line in range(len(references) + 1, EBIBLE_LINES + 1)]
