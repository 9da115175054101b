"""What each token of the new language means: its translations, as weights on the base's tokens.

Sentence pairs are aligned by IBM Model 1 (Brown et al., 1993) in both directions, and a link counts as far as
the two agree (Liang et al., 2006). It is written out here because no aligner on PyPI installs without a
compiler. A token also takes the glosses of the headwords that it spells, as `stems.py` finds them.

A token's weights sum to about 1 for each of the two sources that is sure of it, and to nearly 0 for a suffix
or for a fragment of many words.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import regex
from scipy.sparse import coo_array, csr_array, diags_array

from adapt.corpus import Corpus, Pair
from adapt.embeddings.stems import headword_shares
from adapt.tokenizer import TextTokenizer

WORD = regex.compile(r"[\p{L}\p{M}\u200c\u200d]+")
# A link is a token and a word in one pair, and takes 60 bytes. This is about 50,000 Bible verses.
_MOST_LINKS = 25_000_000
_MOST_WORDS = 5_000_000  # Of running text, in which stems are looked for.

# The other constants were chosen on SIB-200's `train` and `dev`, in Kannada with SmolLM2-135M.
_EM_ITERATIONS = 5
_NULL_WEIGHT = 0.2  # Of explaining a token by its frequency alone, beside 1 for the other side's words.
_PRIOR_COUNT = 4  # A token that is seen this often in the pairs is half believed.
_COMMON_GLOSS = 300  # A word in that many glosses, such as "kind" or "of", counts half.
_INNER_TOKEN_WEIGHT = 0.5
_FIRST_PIECE_WEIGHT, _SHORTEST_FIRST_PIECE = 0.7, 4


def translate_tokens(
    corpus: Corpus, tokenizer: TextTokenizer, base: TextTokenizer, withheld_words: Collection[str] = ()
) -> csr_array:
    """Return weights of shape (the tokenizer's size, the base's). `withheld_words` are in lower case."""
    pairs = _spread_sample(corpus)
    entries = [entry for entry in corpus.dictionary() if entry.target.lower() not in withheld_words]
    # An entry of several words has no one stem, and is aligned as a sentence would be.
    pairs += [entry for entry in entries if " " in entry.target]
    entries = [entry for entry in entries if " " not in entry.target]
    words = _PivotWords([pair.pivot for pair in pairs + entries])

    weights = csr_array((tokenizer.size, len(words.spellings)))
    if pairs:
        tokens = _bags(list(tokenizer.encode_words(pair.target for pair in pairs)), tokenizer.size)
        links = align(tokens, words.bags(pair.pivot for pair in pairs))
        weights += diags_array(1 / (tokens.sum(0) + _PRIOR_COUNT)) @ links
    if entries:
        headwords, glosses = _glosses(entries, words)
        weights += headword_shares(_word_counts(corpus), headwords, tokenizer) @ glosses
    begins_word = np.array([tokenizer.bytes_of(token).startswith(b" ") for token in range(tokenizer.size)])
    return diags_array(np.where(begins_word, 1, _INNER_TOKEN_WEIGHT)) @ weights @ words.as_tokens(base)


def align(tokens: csr_array, words: csr_array) -> csr_array:
    """Count how often each token is linked to each word. Both hold counts, with a row for each pair."""
    left, right = tokens.tocoo(), words.tocoo()
    # Every entry of `left`, beside every entry of `right` in the same pair.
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
    """Explain one side by the other, and return each distinct link's expected count."""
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


def _spread_sample(corpus: Corpus) -> list[Pair]:
    """All the pairs or, if they have too many links, every so many of them."""
    links = sum(2 * len(WORD.findall(pair.pivot)) ** 2 for pair in corpus.train_pairs())
    return list(itertools.islice(corpus.train_pairs(), 0, None, 1 + links // (2 * _MOST_LINKS)))


class _PivotWords:
    """The pivot language's words, numbered without regard to case."""

    def __init__(self, texts: Sequence[str]) -> None:
        counts: dict[str, float] = defaultdict(float)
        for text in texts:
            for place, word in enumerate(WORD.findall(text)):
                counts[word] += 1 if place else 0.01  # The first word has its capital from its place.
        usual = {word.lower(): word for word in sorted(counts, key=counts.__getitem__)}
        self.spellings = list(usual.values())
        self.numbers = {word: number for number, word in enumerate(usual)}

    def bags(self, texts: Iterable[str]) -> csr_array:
        rows = [[self.numbers[word.lower()] for word in WORD.findall(text)] for text in texts]
        return _bags(rows, len(self.spellings))

    def as_tokens(self, base: TextTokenizer) -> csr_array:
        """Each word's token. One of several has its first, if that is long enough to mean something."""
        cases = (base.encode_words(map(case, self.spellings)) for case in (str, str.lower, str.title))
        tokens, weights = [], []
        for encodings in zip(*cases, strict=True):
            # A SentencePiece-style tokenizer may put a space of its own first.
            first, *rest = min(
                ([t for t in ids if base.bytes_of(t).strip()] or ids for ids in encodings), key=len
            )
            is_long = len(base.bytes_of(first).strip()) >= _SHORTEST_FIRST_PIECE
            tokens.append(first)
            weights.append(_FIRST_PIECE_WEIGHT * is_long if rest else 1.0)
        return csr_array((weights, (range(len(tokens)), tokens)), shape=(len(tokens), base.size))


def _glosses(entries: Sequence[Pair], words: _PivotWords) -> tuple[list[str], csr_array]:
    """The headwords, and for each its distribution over words. A gloss of one word counts the most."""
    numbers = {word: number for number, word in enumerate(sorted({entry.target for entry in entries}))}
    headwords = _bags([[numbers[entry.target]] for entry in entries], len(numbers))
    bags = words.bags(entry.pivot for entry in entries)
    glosses = _normalized(bags @ diags_array(1 / (1 + bags.sum(0) / _COMMON_GLOSS)))
    return list(numbers), _normalized(headwords.T @ diags_array(1 / bags.sum(1).clip(1)) @ glosses)


def _word_counts(corpus: Corpus) -> Counter[str]:
    words = (word for document in corpus.train("target") for word in WORD.findall(document))
    return Counter(itertools.islice(words, _MOST_WORDS))


def _bags(rows: Sequence[Sequence[int]], width: int) -> csr_array:
    """Count the numbers in each row."""
    columns = np.fromiter(itertools.chain.from_iterable(rows), np.int64)
    starts = np.cumsum([0, *map(len, rows)])
    bags = csr_array((np.ones(len(columns)), columns, starts), shape=(len(rows), width))
    bags.sum_duplicates()
    return bags


def _normalized(matrix: csr_array) -> csr_array:
    return diags_array(1 / matrix.sum(1).clip(1e-9)) @ matrix
