"""Checking whether a text is in the language that is taught."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import regex

from adapt.recipe.languages import count_scripts

# A script is one of a text's main scripts from the first share of its letters. A sample must have the second
# share of its letters in those scripts, which lets a borrowed word or an acronym pass.
_MAIN_SCRIPT_SHARE = 0.1
_IN_SCRIPT_SHARE = 0.9

# Of the known n-grams that text in the language would have, a reply needs this share. Text from the same
# source has about all of them, another topic two thirds or more, and an unrelated language about a third.
_SPELLING_SHARE = 0.5
_NGRAM_LENGTH = 4  # With three, languages in one script share too many.
_PIECE_WORDS = 30  # About as long as a reply.

_WORD = regex.compile(r"[\p{L}\p{M}]+")
_COMMON_WORDS = 100  # Few enough that the English which strays into any corpus is not among them.
_ENGLISH = frozenset(
    _WORD.findall(
        "the of and to a in is it that for you was with on as are be this have at from or by not but they "
        "he she we i your my his her their an will would can could there what which who how do does has had "
        "were been if about please sorry hello yes"
    )
)


def main_scripts(documents: Sequence[str]) -> set[str]:
    letters = count_scripts(Counter("".join(documents)))
    return {script for script, count in letters.items() if count >= _MAIN_SCRIPT_SHARE * letters.total()}


def stays_in_script(text: str, scripts: Collection[str]) -> bool:
    letters = count_scripts(Counter(text))
    in_script = sum(letters[script] for script in scripts)
    return in_script > 0 and in_script >= _IN_SCRIPT_SHARE * letters.total()


@dataclass(frozen=True)
class LanguageCheck:
    """Tells a language from other languages and from gibberish, by its scripts and its spelling.

    It learns from the language's own text, since ready-made identifiers lack most of our users' languages.
    Spelling is compared by character n-grams, after Cavnar and Trenkle (1994).
    """

    scripts: set[str]
    common_words: set[str]
    ngrams: set[str]
    expected_share: float
    """Of the n-grams of more text in the language, the share that would be among `ngrams`."""

    @classmethod
    def of(cls, documents: Sequence[str]) -> Self:
        words = _words(" ".join(documents))
        common_words = {word for word, _ in Counter(words).most_common(_COMMON_WORDS)}
        pieces = (words[start : start + _PIECE_WORDS] for start in range(0, len(words), _PIECE_WORDS))
        counts = Counter(ngram for piece in pieces for ngram in _ngrams(piece))
        # Good (1953): unseen n-grams occur about as often as those that were seen once.
        repeated = sum(count for count in counts.values() if count > 1)
        return cls(main_scripts(documents), common_words, set(counts), repeated / max(1, counts.total()))

    def accepts(self, text: str) -> bool:
        """Return whether the text is in the language's scripts and not English, as a question must be."""
        words = _words(text)
        own, english = (sum(word in known for word in words) for known in (self.common_words, _ENGLISH))
        return stays_in_script(text, self.scripts) and (own >= english or "Latn" not in self.scripts)

    def answers(self, question: str, reply: str) -> bool:
        """Return whether the words that the reply adds to the question follow the language's spelling."""
        # Where several languages are taught, the reply must not be in another's script.
        if not self.accepts(reply) or main_scripts([reply]).isdisjoint(main_scripts([question])):
            return False
        ngrams = _ngrams(set(_words(reply)) - set(_words(question)))
        return len(ngrams & self.ngrams) > _SPELLING_SHARE * self.expected_share * len(ngrams)


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _ngrams(words: Iterable[str]) -> set[str]:
    """Return the words' n-grams. Spaces around each word capture how words begin and end."""
    padded = (f" {word} " for word in words)
    return {
        word[start : start + _NGRAM_LENGTH]
        for word in padded
        for start in range(max(1, len(word) - _NGRAM_LENGTH + 1))
    }
