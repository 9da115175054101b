"""Word alignment: which words of a sentence pair translate each other.

This is IBM Model 1 (Brown et al., 1993) in both directions, and a link counts as far as the two directions
agree (Liang et al., 2006). It is written out here because no aligner on PyPI installs without a compiler.
"""

import itertools
import math
from collections.abc import Iterable

import numpy as np
from scipy.sparse import coo_array, csr_array

# Chosen on SIB-200's `train` and `dev`, in Kannada with SmolLM2-135M.
_EM_ITERATIONS = 5
# The weight of explaining a token by its frequency alone. The other side's words together have weight 1.
_NULL_WEIGHT = 0.2
# A link is a token and a word in the same pair, and takes 40 bytes. This is about 40,000 Bible verses.
_MAX_LINKS = 25_000_000
_CHARACTERS_PER_WORD = 5.5
_LONG_WORD = 30
# A pair of over 80 words or so is cut into pieces. In a whole book, the two sides' pieces would drift apart.
_PIECE_CHARACTERS, _MAX_PIECES = 450, 100


def pairs_to_align(pairs: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Cut long (pivot, target) pairs into pieces, and take a sample if there are too many links for memory.

    A pair's links grow with the square of its length, so a few chapters would crowd out thousands of verses.
    """
    pieces = [piece for pair in pairs for piece in _cut(*pair)]
    # A translation has about as many tokens as its pivot side has words, however dense its script.
    sizes = np.array([len(pivot) * max(len(pivot), len(target)) for pivot, target in pieces])
    links = sizes / _CHARACTERS_PER_WORD**2 + 1
    # A piece's chance to be taken falls with its cost. This is priority sampling (Duffield et al., 2007).
    order = np.argsort(links * np.random.default_rng(0).random(len(links)))
    return [pieces[index] for index in np.sort(order[links[order].cumsum() <= _MAX_LINKS])]


def _cut(pivot: str, target: str) -> Iterable[tuple[str, str]]:
    """Cut both sides at the same fractions, as a translation keeps its sentences in order."""
    count = math.ceil(len(pivot) / _PIECE_CHARACTERS)
    if count <= 1:
        return [(pivot, target)]
    if count > _MAX_PIECES:
        return []
    return zip(_equal_parts(pivot, count), _equal_parts(target, count), strict=True)


def _equal_parts(text: str, count: int) -> list[str]:
    places = (len(text) * part // count for part in range(1, count))
    # Cut at the next space, unless the script has none.
    cuts = [max(text.find(" ", place, place + _LONG_WORD), place) for place in places]
    return [text[start:end].strip() for start, end in itertools.pairwise([0, *cuts, len(text)])]


def align(tokens: csr_array, words: csr_array) -> csr_array:
    """Count how often each token is linked to each word. Each input has a row of counts for each pair."""
    left, right = tokens.tocoo(), words.tocoo()
    # Match every entry of `left` with every entry of `right` from the same sentence pair.
    partners = np.diff(words.indptr)[left.row]
    in_left = np.repeat(np.arange(left.nnz, dtype=np.int32), partners)
    starts = (partners.cumsum() - partners - words.indptr[left.row]).astype(np.int32)
    in_right = np.arange(len(in_left), dtype=np.int32) - starts[in_left]
    # Number the distinct links. Looking them up in a sparse matrix takes half the memory of `np.unique`.
    numbers = (tokens.astype(bool).T @ words.astype(bool)).tocsr().astype(np.int32)
    if not numbers.nnz:
        return numbers.astype(float)
    numbers.sort_indices()
    numbers.data = np.arange(numbers.nnz, dtype=np.int32)
    links = numbers[left.col.astype(np.int32)[in_left], right.col.astype(np.int32)[in_right]]
    token, word = (axis.astype(np.int32) for axis in numbers.tocoo().coords)
    forward = _model_one(left, in_left, right, in_right, links, word)
    backward = _model_one(right, in_right, left, in_left, links, token)
    return csr_array((np.sqrt(forward * backward), (token, word)), shape=(tokens.shape[1], words.shape[1]))


def _model_one(
    explained: coo_array,
    in_explained: np.ndarray,
    given: coo_array,
    in_given: np.ndarray,
    links: np.ndarray,
    given_by_link: np.ndarray,
) -> np.ndarray:
    """Explain one side by the other, and return the expected count of each distinct link."""
    prior = (given.data / np.bincount(given.row, given.data)[given.row]).astype(np.float32)[in_given]
    by_null = _NULL_WEIGHT * np.bincount(explained.col, explained.data)[explained.col] / explained.data.sum()
    probabilities = np.full(len(given_by_link), 0.01, np.float32)
    for _ in range(_EM_ITERATIONS):
        posterior = probabilities[links] * prior
        totals = np.bincount(in_explained, posterior, explained.nnz) + by_null
        posterior *= (explained.data / totals).astype(np.float32)[in_explained]
        counts = np.bincount(links, posterior)
        # Without the 1, a word that is seen once would explain its whole sentence (Moore, 2004).
        probabilities = (counts / (np.bincount(given_by_link, counts)[given_by_link] + 1)).astype(np.float32)
    return counts
