"""Finding a dictionary's headwords in inflected words, which the dictionary does not list.

A word is read as a stem and an ending. The endings are learned from the corpus by expectation maximisation
(Dempster et al., 1977): an ending that many words share is an inflection, and one that a single word has is a
coincidence. If no ending explains a word well, stems are searched for anywhere in it. That handles prefixes,
compounds and scripts without spaces.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from ahocorasick_rs import BytesAhoCorasick, MatchKind
from scipy.sparse import csr_array

from adapt.lexicon.words import fold
from adapt.tokenizer import TextTokenizer

# Chosen on SIB-200's `train` and `dev`, in Kannada with SmolLM2-135M.
_TRIMMED_CHARACTERS = 2  # An inflection may replace this many of a headword's last characters.
_MAX_ENDING_LENGTH = 24
_EM_ITERATIONS = 3
_LETTER_ODDS = 3.0  # The odds against each further letter of an ending, so that the longer stem wins.
_PRIOR_WORDS = 3  # An ending that this many other words have counts half.
# Without a known ending as evidence, short stems match by chance, especially inside a word.
_MIN_STEM_LENGTH, _MIN_INNER_STEM_LENGTH = 3, 4
_HEADWORD_WEIGHT = 0.3  # A headword counts as a rare word of the corpus.
_MIN_BELIEF = 0.02


class _Stem(NamedTuple):
    """A headword, and the bytes of a folded word that spell it."""

    headword: int
    start: int
    end: int
    belief: float


def headword_shares(counts: Counter[str], headwords: Sequence[str], tokenizer: TextTokenizer) -> csr_array:
    """Return the share of each token's uses in which it spells each headword, as (tokens, headwords)."""
    # With the square root, a fragment's meaning depends on all its words, not only on the most common one.
    uses = defaultdict(float, {word: count**0.5 for word, count in counts.items()})
    for word in headwords:
        uses[word] += _HEADWORD_WEIGHT
    sizes = [len(tokenizer.bytes_of(token)) for token in range(tokenizer.size)]
    # Take each word once. Otherwise its capitalised form would count as evidence for its ending.
    words = list(dict.fromkeys(map(fold, uses)))
    stems = dict(zip(words, _find_stems(words, [*map(fold, headwords)]), strict=True))

    totals = [0.1] * tokenizer.size
    shares: dict[tuple[int, int], float] = defaultdict(float)
    for (word, weight), ids in zip(uses.items(), tokenizer.encode_words(uses), strict=True):
        # Offsets are in bytes from the start of the word, so the spaces before it have negative ones.
        spaces = sum(sizes[token] for token in ids) - len(word.encode())
        ends = list(itertools.accumulate((sizes[token] for token in ids), initial=-spaces))
        folded = fold(word)
        if len(folded.encode()) != len(word.encode()):
            ends = [len(fold(word.encode()[: max(end, 0)].decode(errors="ignore")).encode()) for end in ends]
        for token, (first, last) in zip(ids, itertools.pairwise(ends), strict=True):
            totals[token] += weight
            for headword, start, end, belief in stems[folded]:
                overlap = min(end, last) - max(start, first)
                if overlap > 0:
                    of_stem, of_token = overlap / (end - start), overlap / (last - max(first, 0))
                    shares[token, headword] += weight * belief * of_stem * of_token**0.5
    rows, columns = np.array(list(shares), np.int64).reshape(-1, 2).T
    values = np.array(list(shares.values())) / np.array(totals)[rows]
    return csr_array((values, (rows, columns)), shape=(tokenizer.size, len(headwords)))


def _find_stems(words: Sequence[str], headwords: Sequence[str]) -> Iterator[list[_Stem]]:
    """Yield each word's stems: those before a known ending, and others with the belief that is left."""
    loose = _least_trimmed(headwords)
    spellings = list(loose)
    finder = BytesAhoCorasick([stem.encode() for stem in spellings], matchkind=MatchKind.LeftmostLongest)
    for word, stems in zip(words, _inflected_stems(words, headwords), strict=True):
        doubt = 1 - sum(stem.belief for stem in stems)
        for match, start, end in finder.find_matches_as_indexes(word.encode()):
            spelling = spellings[match]
            min_length = _MIN_INNER_STEM_LENGTH if start else _MIN_STEM_LENGTH
            if doubt > _MIN_BELIEF and (spelling == word or len(spelling) >= min_length):
                stems += [_Stem(each, start, end, doubt / len(loose[spelling])) for each in loose[spelling]]
        yield stems


def _inflected_stems(words: Sequence[str], headwords: Sequence[str]) -> Iterator[list[_Stem]]:
    analyses = np.fromiter(_analyses(words, headwords), np.dtype((np.int64, 5)))
    word, headword, end, letters, ending = analyses.T
    ending, prior = np.unique(ending, return_inverse=True)[1], _LETTER_ODDS**-letters
    counts = np.bincount(ending)
    for _ in range(1 + _EM_ITERATIONS):
        scores = counts[ending] * prior
        posterior = scores / np.bincount(word, scores)[word]
        counts = np.bincount(ending, posterior)
    others = (counts[ending] - posterior).clip(0)
    belief = posterior * others / (others + _PRIOR_WORDS)

    kept = np.flatnonzero(belief > _MIN_BELIEF)
    for first, last in itertools.pairwise(np.searchsorted(word[kept], np.arange(len(words) + 1))):
        yield [_Stem(int(headword[n]), 0, int(end[n]), float(belief[n])) for n in kept[first:last]]


def _analyses(words: Sequence[str], headwords: Sequence[str]) -> Iterator[tuple[int, int, int, int, int]]:
    """Yield every way to read a word as a stem and an ending.

    Each has the word's number, the headword's number, the stem's length in bytes, the ending's length in
    letters and the ending's hash.
    """
    by_stem = defaultdict(list)
    for number, stem, dropped in _trimmed(headwords):
        if len(stem) >= max(2, 2 * len(dropped)):
            by_stem[stem].append((number, dropped))
    for number, word in enumerate(words):
        for cut in range(max(len(word) - _MAX_ENDING_LENGTH, 0), len(word) + 1):
            stem, added = word[:cut], word[cut:]
            for headword, dropped in by_stem.get(stem, ()):
                if not (dropped and added.startswith(dropped[0])):  # Otherwise a longer stem also fits.
                    # Millions of endings would take a gigabyte as strings, so they are hashed.
                    yield number, headword, len(stem.encode()), len(added), hash((dropped, added))


def _least_trimmed(headwords: Sequence[str]) -> dict[str, list[int]]:
    """Map each possible stem to the headwords that lose the fewest letters to become it."""
    stems: dict[str, list[int]] = defaultdict(list)
    least: dict[str, int] = {}
    for number, stem, dropped in _trimmed(headwords):
        is_long = not dropped or len(stem) >= 2 + len(dropped)
        if is_long and least.setdefault(stem, len(dropped)) == len(dropped):
            stems[stem].append(number)
    return stems


def _trimmed(headwords: Sequence[str]) -> Iterator[tuple[int, str, str]]:
    """Yield a headword's number, a stem of it and the dropped letters. Untrimmed headwords come first."""
    for dropped in range(_TRIMMED_CHARACTERS + 1):
        for number, word in enumerate(headwords):
            cut = len(word) - dropped
            if cut > 0:
                yield number, word[:cut], word[cut:]
