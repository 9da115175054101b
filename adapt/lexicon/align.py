"""Word alignment: which words of a sentence pair translate each other.

This is IBM Model 1 (Brown et al., 1993) in both directions, and a link counts as far as the two directions
agree (Liang et al., 2006). It is written out here because no aligner on PyPI installs without a compiler.
"""

import numpy as np
from scipy.sparse import coo_array, csr_array

# Chosen on SIB-200's `train` and `dev`, in Kannada with SmolLM2-135M.
_EM_ITERATIONS = 5
# The weight of explaining a token by its frequency alone. The other side's words together have weight 1.
_NULL_WEIGHT = 0.2


def align(tokens: csr_array, words: csr_array) -> csr_array:
    """Count how often each token is linked to each word. Each input has a row of counts for each pair."""
    left, right = tokens.tocoo(), words.tocoo()
    # Match every entry of `left` with every entry of `right` from the same sentence pair.
    partners = np.diff(words.indptr)[left.row]
    in_left = np.repeat(np.arange(left.nnz), partners)
    in_right = np.arange(len(in_left)) - (partners.cumsum() - partners - words.indptr[left.row])[in_left]
    keys = left.col[in_left].astype(np.int64) * words.shape[1] + right.col[in_right]
    keys, links = np.unique(keys, return_inverse=True)
    token, word = np.divmod(keys, words.shape[1])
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
