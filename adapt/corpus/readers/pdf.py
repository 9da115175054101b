"""PDFs with a text layer: from glyphs to lines and paragraphs, and whether they are what the page shows."""

import heapq
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from operator import attrgetter
from statistics import median

import regex

from adapt.corpus.characters import usual_scripts
from adapt.corpus.readers.common import File, Notice, NoUsableText
from adapt.corpus.readers.glyphs import Span, glyphs_by_page
from adapt.recipe import Source
from adapt.recipe.languages import count_scripts, script_name

_MARK = regex.compile(r"\p{M}")
_UNMAPPED = regex.compile(r"[\0-\x08\x0e-\x1f\ufffd\p{Private_Use}]")
_LEADING_MARK = regex.compile(r"(?<![\p{L}\p{M}\p{Cf}])\p{M}")
_RIGHT_TO_LEFT = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")
_ENDS_SENTENCE = regex.compile(r"\p{Sentence_Terminal}\p{P}*$")
# A line may end after these without standing for a space.
_JOINS = regex.compile(r"[\p{Line_Break=SA}\p{Line_Break=ID}\u200b་。、]$|\w[-\u2010\xad]$")
_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}


def pdf_paragraphs(file: File, source: Source) -> Iterator[str | Notice]:
    pages = list(map(_lines, glyphs_by_page(file.path)))
    paragraphs = "".join(map(_with_breaks, pages)).translate(_LIGATURES).replace("\xad", "").split("\n")
    if not any(pages):
        raise NoUsableText(f"{file.path} has no text layer, so it is probably a scan. Run OCR on it first.")
    text = " ".join(paragraphs)
    if cause := _why_garbled(text, file):
        if source.format is None:
            raise NoUsableText(
                f"{file.path}: {cause}. Use the document that the PDF was made from, or run OCR on it. To "
                "use the text as it is, set `format: pdf`."
            )
        yield Notice(cause)
    elif len(_MARK.findall(text)) > len(text) / 10:
        # Some programs write valid but wrong letters for a conjunct, which only a person can notice.
        yield Notice(
            "a PDF may misspell words in a script that joins its letters. Compare some of the extracted "
            "text with the page"
        )
    if not all(pages):
        yield Notice(f"{sum(not page for page in pages)} of its {len(pages)} pages have no text layer")
    yield from (_UNMAPPED.sub("", paragraph) for paragraph in paragraphs)


def _why_garbled(text: str, file: File) -> str | None:
    """Return why the text differs from the page, if it does. The limits are chosen by judgement."""
    words = text.split()
    letters = count_scripts(Counter(text))
    expected = usual_scripts(file.languages)
    if sum(bool(_UNMAPPED.search(word)) for word in words if len(word) > 1) > len(words) / 50:
        return "its fonts do not say which letters their shapes stand for"
    if len(_LEADING_MARK.findall(text)) > len(words) / 50:
        return "vowel signs come before their letters, so its text is in visual order"
    if len(_RIGHT_TO_LEFT.findall(text)) > letters.total() / 10:
        return "its script runs right to left, and a PDF stores such text in visual order"
    # A language in one of these is often written in Latin letters too.
    is_drawn = expected and not expected & {"Latn", "Cyrl"}
    if is_drawn and sum(letters[script] for script in expected) < letters["Latn"] / 10:
        names = " or ".join(sorted(map(script_name, expected)))
        return f"its letters are Latin, not {names}, so it is in a legacy font or another language"
    return None


def _lines(glyphs: list[Span]) -> list[Span]:
    # A line may be drawn in one pass for each font: first its spaces and digits, say, and then its words.
    passes_by_line: list[list[list[Span]]] = []
    last = None
    for letter in _letters(glyphs):
        if not last or abs(letter.baseline - last.baseline) > 0.7 * max(letter.size, last.size):
            passes_by_line.append([[]])
        elif letter.font is not last.font and letter.left < last.left:
            passes_by_line[-1].append([])
        passes_by_line[-1][-1].append(letter)
        last = letter
    lines = [_joined(heapq.merge(*passes, key=attrgetter("left"))) for passes in passes_by_line]
    lines = [line for line in lines if line.text.strip()]
    page_numbers = [line for line in lines[:1] + lines[-1:] if line.text.strip(" -–").isdecimal()]
    return [line for line in lines if line not in page_numbers]


def _letters(glyphs: list[Span]) -> list[Span]:
    """Join each mark, and each later glyph of a syllable, to its letter, around which it may stand."""
    letters: list[Span] = []
    for glyph in glyphs:
        if letters and (not glyph.text or _MARK.match(glyph.text)):
            letters[-1].text += glyph.text
            letters[-1].right = max(letters[-1].right, glyph.right)
        else:
            letters.append(glyph)
    return letters


def _joined(letters: Iterable[Span]) -> Span:
    line, *others = letters
    for letter in others:
        # TeX writes no spaces, and only leaves room for them.
        if letter.left - line.right > 0.15 * letter.size and letter.text.strip() and line.text[-1:].strip():
            line.text += " "
        line.text += letter.text
        line.right = max(line.right, letter.right)
    return line


def _with_breaks(lines: list[Span]) -> str:
    """Join a page's lines, with a line end only after each paragraph. The last one may be unfinished."""

    def is_full(line: Span) -> bool:
        widest = max(other.right for other in lines if abs(other.left - line.left) < 4 * line.size + 1)
        # A title may span the columns, so the next column is a bound too.
        beside = (other.left for other in lines if abs(other.baseline - line.baseline) < line.size)
        edge = min([widest, *(left for left in beside if left > line.right)])
        return line.right - line.left > max(0.75 * (edge - line.left), 10 * line.size)

    full = list(map(is_full, lines))
    ends = [bool(_ENDS_SENTENCE.search(line.text.strip())) for line in lines]
    steps = [below.baseline - line.baseline for line, below in pairwise(lines)]
    within = [step for step, is_long, end in zip(steps, full, ends, strict=False) if is_long and not end]
    leading = median(within) if within else 0
    parts = []
    for number, line in enumerate(lines):
        continues = full[number] and not ends[number]
        if number < len(steps) and steps[number] > 0:  # The next line is below, in the same column.
            below = lines[number + 1]
            is_indented = below.left > line.left + line.size / 2 and ends[number]
            is_alike = abs(below.size - line.size) < line.size / 10 and not is_indented
            continues = full[number] and is_alike and steps[number] < 1.3 * leading
        text = line.text.strip()
        is_joined = _JOINS.search(text) and not line.text.endswith(" ")
        if not continues:
            text += "\n"
        elif not is_joined:
            text += " "
        parts.append(text)
    return "".join(parts)
