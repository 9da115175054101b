"""Text that is valid Unicode, but not what it is meant to be: Zawgyi, legacy fonts, mojibake.

It is measured on excerpts, and not converted.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

import numpy as np
import regex

from adapt.corpus.characters import script_shares
from adapt.corpus.spellings import has_vowels_first

# The detectors are too slow for all of the text, so they see excerpts of a sentence or two.
_EXCERPT_BYTES = 400

ENCODING_WARNINGS = {
    "zawgyi": "looks like Zawgyi, not Unicode Burmese. Convert it first, for example with ICU's Zawgyi-my",
    "legacy_kannada_font": (
        "seems to be typed in a legacy Kannada font (Nudi, Baraha). Convert it to Unicode first"
    ),
    "mojibake": (
        "looks like UTF-8 that was decoded as Western text. Check the source's `encoding`, or repair the "
        "text with ftfy"
    ),
    "vowels_first": (
        "has vowel signs typed before their consonants, as they are drawn. "
        "Set `data.reorder_vowels: true` to put them in Unicode order in the target text"
    ),
}
_LEADING_MARKS = regex.compile(r"^\p{M}+")
_MYANMAR = re.compile("[\u1000-\u109f]")
_UPPER_LATIN_1 = re.compile("[¡-ÿ]")
_NUDI_VOWEL_SIGNS = re.compile("[ÀÁÂÄÉ]")


def suspect_bytes(documents: Sequence[bytes], scripts: Collection[str], count: int) -> Counter[str]:
    """Estimate the bytes in each wrong encoding, and in another script, from `count` excerpts."""
    excerpts = _excerpts(documents, count)
    hits: Counter[str] = Counter()
    # Short documents are drawn many times, but checked once.
    for excerpt, times in Counter(excerpts).items():
        if encoding := _wrong_encoding(excerpt):
            hits[encoding] += times
    if scripts:
        hits["other_script"] = int(np.count_nonzero(script_shares(excerpts, scripts) < 0.5))
    size = sum(map(len, documents))
    return Counter({kind: round(times * size / count) for kind, times in hits.items()})


def _excerpts(documents: Sequence[bytes], count: int) -> list[str]:
    """Draw excerpts evenly over the bytes of the text, each from within one document."""
    ends = np.cumsum([len(document) for document in documents])
    # Unlike a fixed stride, steps of the golden ratio cannot fall in step with a pattern in the file.
    golden_ratio = (5**0.5 - 1) / 2
    positions = (np.arange(count) * golden_ratio % 1 * ends[-1]).astype(np.int64)
    excerpts = []
    for position, index in zip(positions, np.searchsorted(ends, positions, side="right"), strict=True):
        document = documents[index]
        offset = len(document) - (ends[index] - position)
        start = max(min(offset - _EXCERPT_BYTES // 2, len(document) - _EXCERPT_BYTES), 0)
        excerpt = document[start : start + _EXCERPT_BYTES].decode(errors="ignore")
        # A sign that is cut off from its consonant would look as if typed before the next.
        excerpts.append(_LEADING_MARKS.sub("", excerpt) if start else excerpt)
    return excerpts


def _wrong_encoding(text: str) -> str | None:
    """Name the key of `ENCODING_WARNINGS` that fits the text, if one does."""
    # The threshold is high because a false alarm tells a team to convert text that is correct.
    if _MYANMAR.search(text) and _zawgyi_detector().get_zawgyi_probability(text) > 0.95:
        return "zawgyi"
    if has_vowels_first(text):
        return "vowels_first"
    # The other two are full of upper Latin-1. Most text has none, and skips ftfy's slower check.
    if not _UPPER_LATIN_1.search(text):
        return None
    # This comes first, since ftfy mistakes some of these fonts' glyphs for mojibake.
    if _is_legacy_kannada(text):
        return "legacy_kannada_font"
    from ftfy import fix_encoding

    # Each repaired letter was two to four characters. One stray quotation mark does not make text mojibake.
    return "mojibake" if len(text) - len(fix_encoding(text)) >= 3 else None


def _is_legacy_kannada(text: str) -> bool:
    """Detect Nudi and Baraha, which put their glyphs on Latin-1, so that ಕನ್ನಡ reads as PÀ£ÀßqÀ."""
    # Their most common vowel signs are the bytes C0 and C1, which UTF-8 never uses. So mojibake has neither.
    if "À" not in text and "Á" not in text:
        return False
    # The shares are set well above those of an accented language.
    has_vowel_signs = len(_NUDI_VOWEL_SIGNS.findall(text)) >= max(0.1 * len(text), 3)
    return has_vowel_signs and len(_UPPER_LATIN_1.findall(text)) > 0.35 * len(text)


@cache
def _zawgyi_detector() -> Any:
    from myanmartools import ZawgyiDetector

    return ZawgyiDetector()
