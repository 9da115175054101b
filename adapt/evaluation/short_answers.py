"""Exact match and F1 of a written answer, as in SQuAD (Rajpurkar et al. 2016).

As in MLQA (Lewis et al. 2020), the punctuation of every script is ignored, and a script without spaces is
compared character by character.
"""

import unicodedata
from collections import Counter
from collections.abc import Sequence

import regex

# Format characters, such as the zero-width joiner, are invisible, and typists use them unevenly.
_IGNORED = regex.compile(r"[\p{P}\p{Cf}]")
_DIGIT = regex.compile(r"\p{Nd}")
_UNSPACED = r"\p{Line_Break=Complex_Context}\p{Han}\p{Hiragana}\p{Katakana}\p{Tibetan}"
_WORD = regex.compile(rf"(?=[{_UNSPACED}])\X|[^\s{_UNSPACED}]+")
_ARTICLES = frozenset({"a", "an", "the"})


def exact_match(answer: str, right_answers: Sequence[str]) -> float:
    words = _words(answer)
    return float(bool(words) and any(words == _words(right) for right in right_answers))


def f1(answer: str, right_answers: Sequence[str]) -> float:
    """Return the F1 of the words that the answer shares with the closest right answer."""
    written = Counter(_words(answer))
    if not written:
        return 0.0
    wanted = [Counter(_words(right)) for right in right_answers]
    return max(2 * (written & words).total() / (written.total() + words.total()) for words in wanted)


def _words(text: str) -> list[str]:
    text = _IGNORED.sub("", unicodedata.normalize("NFKC", text).casefold())
    # A number is the same answer in the digits of any script.
    text = _DIGIT.sub(lambda digit: str(unicodedata.digit(digit[0], 0)), text)
    words = _WORD.findall(text)
    # An answer such as the blood group "A" is nothing but an article.
    return [word for word in words if word not in _ARTICLES] or words
