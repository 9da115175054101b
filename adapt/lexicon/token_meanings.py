"""The translations of each token of the new language, as weights on the base's tokens.

There are two sources. A token takes the words that it is aligned with in sentence pairs, and the glosses of
the dictionary's headwords that it spells. Each source that is sure of a token adds about 1 to the sum of its
weights. For a suffix, or a fragment of many different words, the sum is nearly 0.
"""

import itertools
from collections.abc import Collection, Sequence

import numpy as np
from scipy.sparse import csr_array, diags_array

from adapt.corpus import Corpus, Pair
from adapt.lexicon.align import align, pairs_to_align
from adapt.lexicon.stems import headword_shares
from adapt.lexicon.words import APOSTROPHE, WORD, Vocabulary, count_matrix, count_words, fold
from adapt.tokenizer import TextTokenizer

_MAX_WORDS = 5_000_000  # How much of the target text is searched for stems.

# The other constants were chosen on SIB-200's `train` and `dev`, in Kannada with SmolLM2-135M.
_PRIOR_COUNT = 4  # The translations of a token that occurs this often in the pairs count half.
_COMMON_GLOSS = 300  # A word that is in this many glosses, such as "kind" or "of", counts half.
_INNER_TOKEN_WEIGHT = 0.5
_FIRST_PIECE_WEIGHT = 0.7
_MIN_FIRST_PIECE_BYTES = 4


def translate_tokens(
    corpus: Corpus, tokenizer: TextTokenizer, base: TextTokenizer, withheld_words: Collection[str] = ()
) -> csr_array:
    """Return weights of shape (tokens of `tokenizer`, tokens of `base`).

    Dictionary entries for `withheld_words`, which must be folded, are not used.
    """
    phrases, entries = [], []
    for entry in corpus.dictionary():
        words = WORD.findall(entry.target)
        if not (withheld_words and fold(entry.target) in withheld_words):
            if len(words) == 1:
                entries.append(Pair(entry.pivot, words[0]))
            else:  # An entry of several words has no single stem, so it is aligned like a sentence.
                phrases.append(entry)
    pairs = list(map(Pair._make, pairs_to_align(itertools.chain(corpus.train_pairs(), phrases))))
    pivot_words = Vocabulary(pair.pivot for pair in pairs + entries)

    weights = csr_array((tokenizer.size, len(pivot_words.spellings)))
    if pairs:
        tokens = count_matrix(list(tokenizer.encode_words(pair.target for pair in pairs)), tokenizer.size)
        links = align(tokens, pivot_words.count(pair.pivot for pair in pairs))
        weights += diags_array(1 / (tokens.sum(0) + _PRIOR_COUNT)) @ links
    if entries:
        headwords, glosses = _glosses(entries, pivot_words)
        word_counts = count_words(corpus.train("target"), _MAX_WORDS)
        weights += headword_shares(word_counts, headwords, tokenizer) @ glosses

    begins_word = np.array([tokenizer.bytes_of(token).startswith(b" ") for token in range(tokenizer.size)])
    weights = diags_array(np.where(begins_word, 1, _INNER_TOKEN_WEIGHT)) @ weights
    return weights @ _word_tokens(pivot_words.spellings, base)


def _glosses(entries: Sequence[Pair], pivot_words: Vocabulary) -> tuple[list[str], csr_array]:
    """Return the headwords, and for each a distribution over the pivot words. Short glosses count more."""
    numbers = {word: number for number, word in enumerate(sorted({entry.target for entry in entries}))}
    headwords = count_matrix([[numbers[entry.target]] for entry in entries], len(numbers))
    counts = pivot_words.count(entry.pivot for entry in entries)
    glosses = _normalize_rows(counts @ diags_array(1 / (1 + counts.sum(0) / _COMMON_GLOSS)))
    return list(numbers), _normalize_rows(headwords.T @ diags_array(1 / counts.sum(1).clip(1)) @ glosses)


def _word_tokens(words: Sequence[str], base: TextTokenizer) -> csr_array:
    """Return weights of shape (words, tokens of `base`), with one token for each word.

    A word of several tokens gets the first, if that is long enough to mean something.
    """
    # The meaning of "father's" or "l'eau" is in its longest part.
    words = [max(APOSTROPHE.split(word), key=len) or word for word in words]
    in_each_case = (base.encode_words(map(case, words)) for case in (str, str.lower, str.title))
    tokens, weights = [], []
    for encodings in zip(*in_each_case, strict=True):
        # A SentencePiece-style tokenizer may put a separate space token first.
        without_spaces = [[t for t in ids if base.bytes_of(t).strip()] or ids for ids in encodings]
        first, *rest = min(without_spaces, key=len)
        is_long = len(base.bytes_of(first).strip()) >= _MIN_FIRST_PIECE_BYTES
        tokens.append(first)
        weights.append(_FIRST_PIECE_WEIGHT * is_long if rest else 1.0)
    return csr_array((weights, (range(len(tokens)), tokens)), shape=(len(tokens), base.size))


def _normalize_rows(matrix: csr_array) -> csr_array:
    return diags_array(1 / matrix.sum(1).clip(1e-9)) @ matrix
