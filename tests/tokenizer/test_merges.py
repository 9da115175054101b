"""The fast learner against a slow and obvious BPE."""

from collections import Counter
from itertools import pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from adapt.tokenizer.merges import GAP, learn_merges

ALPHABET = ["a", "b", "c"]


def merged(word, pair):
    if len(word) < 2:
        return word
    if word[:2] == pair:
        return ("".join(pair), *merged(word[2:], pair))
    return (word[0], *merged(word[1:], pair))


def savings(words, admits):
    """For each admitted pair, the tokens that merging it would save."""
    counts = Counter()
    for word, count in words:
        for pair in {pair for pair in pairwise(word) if admits(*pair)}:
            counts[pair] += count * (len(word) - len(merged(word, pair)))
    return counts


def learn(words, admits, min_count):
    symbols, weights = [GAP], [0]
    for word, count in words:
        symbols += [*map(ALPHABET.index, word), GAP]
        weights += [count] * (len(word) + 1)
    return list(learn_merges(np.int32(symbols), np.int32(weights), ALPHABET, admits, min_count))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    words=st.lists(
        st.tuples(st.text("abc", min_size=1, max_size=12).map(tuple), st.integers(1, 4)), max_size=8
    ),
    needed=st.sampled_from(["", "a"]),
    min_count=st.integers(1, 3),
)
def test_each_merge_is_a_most_frequent_admitted_pair(words, needed, min_count):
    def admits(left, right):
        return needed in left + right

    for pair in learn(words, admits, min_count):
        counts = savings(words, admits)
        assert counts[pair] == max(counts.values()) >= min_count
        words = [(merged(word, pair), count) for word, count in words]
    assert max(savings(words, admits).values(), default=0) < min_count


def test_counts_do_not_overflow():
    words = [("ab", 2**31 - 1)] * 3 + [("bc", 2**31 - 1)]
    assert learn(words, lambda *_: True, 2) == [("a", "b"), ("b", "c")]
