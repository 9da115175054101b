"""What a word is, and when two spellings are the same word. The corpus and the lexicon both use this.

A word is a run of letters, marks and joiners. An apostrophe between letters belongs to it, as in Unicode's
word boundaries (UAX #29), and so does Tibetan's tsheg. In a script without spaces a word is therefore a whole
clause, and headwords are searched for inside it.

Two spellings are the same word if `fold` makes them equal. Accents and vowel marks always count,
because they tell words apart. `adapt.corpus.entries` removes from headwords those that the text lacks.
"""

import itertools
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import regex
from scipy.sparse import csr_array

# The last three are letters in Unicode, but people type whichever their keyboard has.
_APOSTROPHES = "'\u2019\u2018`\u00b4\u02bc\u02bb\ua78c"
# Direction marks, the soft hyphen, the word joiner, the byte-order mark and Arabic's stretching tatweel.
_TYPOGRAPHY = r"\p{Bidi_Control}\u00ad\u2060\ufeff\u0640"
LETTERS = r"[\p{L}\p{M}\u200c\u200d]+"

WORD = regex.compile(rf"{LETTERS}(?:[{_APOSTROPHES}\u0f0b\u0f0c{_TYPOGRAPHY}]{LETTERS})*")
_TYPOGRAPHIC = regex.compile(f"[{_TYPOGRAPHY}]")
APOSTROPHE = regex.compile(f"[{_APOSTROPHES}]")


def without_typography(text: str) -> str:
    """Remove the characters that only affect how the text is laid out."""
    return _TYPOGRAPHIC.sub("", text)


def fold(text: str) -> str:
    """Return the same string for spellings that differ in case, Unicode form, apostrophe or typography."""
    lower = unicodedata.normalize("NFC", without_typography(text).lower())
    # Lower case turns the Turkish `İ` into an `i` with a second dot. U+0F0C is a tsheg that does not break.
    return APOSTROPHE.sub("'", lower).replace("i\u0307", "i").replace("\u0f0c", "\u0f0b")


def folded_words(text: str) -> list[str]:
    """Return the words of the text, each folded."""
    words = WORD.findall(text)
    return fold(" ".join(words)).split(" ") if words else []


def count_words(texts: Iterable[str], limit: int) -> Counter[str]:
    """Count the first `limit` words of the texts."""
    words = (word for text in texts for word in WORD.findall(text))
    return Counter(itertools.islice(words, limit))


def count_matrix(rows: Sequence[Sequence[int]], width: int) -> csr_array:
    """Return how often each number below `width` occurs in each row."""
    columns = np.fromiter(itertools.chain.from_iterable(rows), np.int64)
    starts = np.cumsum([0, *map(len, rows)])
    counts = csr_array((np.ones(len(columns)), columns, starts), shape=(len(rows), width))
    counts.sum_duplicates()
    return counts


class Vocabulary:
    """The words of some texts, with one number for all spellings of a word."""

    def __init__(self, texts: Iterable[str]) -> None:
        counts: dict[str, float] = defaultdict(float)
        for text in texts:
            for position, word in enumerate(WORD.findall(text)):
                # The first word of a sentence has a capital letter, however it is usually written.
                counts[word] += 1 if position else 0.01
        most_common_spelling = {fold(word): word for word in sorted(counts, key=counts.__getitem__)}
        self.spellings = list(most_common_spelling.values())
        self.numbers = {word: number for number, word in enumerate(most_common_spelling)}

    def count(self, texts: Iterable[str]) -> csr_array:
        """Return how often each word occurs in each text. All their words must be in the vocabulary."""
        rows = [[self.numbers[word] for word in folded_words(text)] for text in texts]
        return count_matrix(rows, len(self.spellings))
