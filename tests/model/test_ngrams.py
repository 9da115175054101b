from collections import Counter

import numpy as np
import pytest
import torch

from adapt.model import ngrams
from adapt.model.ngrams import Ngrams
from adapt.model.packed import IGNORE, Batch

START, END = 0, 1


def count(tokens, order, size=10):
    return Ngrams.count([np.array(tokens, dtype=np.uint32)], size, START, END, order)


def kneser_ney(counts, context, token):
    """The textbook recursion, over a Counter of grams."""
    if not context:
        return counts[(token,)] / counts.total()
    shorter = kneser_ney(Counter(gram[1:] for gram in counts), context[1:], token)
    seen = Counter({gram[-1]: number for gram, number in counts.items() if gram[:-1] == context})
    return (max(seen[token] - 0.75, 0) + 0.75 * len(seen) * shorter) / seen.total() if seen else shorter


def test_counts_are_discounted_and_a_document_starts_after_the_start_token():
    table = count([5, 6, 5, 6, 5, 7, END], 2).distribution(torch.arange(10)[:, None])
    torch.testing.assert_close(table.sum(1), torch.ones(10))
    # Of five kinds of pair, two end in 5 and one in 6. Token 5 has two followers in three sightings.
    assert table[5, 6].item() == pytest.approx((2 - 0.75) / 3 + 0.75 * 2 / 3 * 1 / 5)
    assert table[START, 5].item() == pytest.approx(0.25 + 0.75 * 2 / 5)


@pytest.mark.parametrize("size", [10, 300_000])
def test_trigram_probabilities_are_the_textbooks_and_no_context_crosses_documents(size):
    random = np.random.RandomState(0)
    documents = [[*random.randint(size - 6, size, random.randint(1, 9)).tolist(), END] for _ in range(30)]
    grams = [list(zip([START, START, *text], [START, *text], text, strict=False)) for text in documents]
    counts = count([token for text in documents[:20] for token in text], 3, size)
    counted = Counter(gram for text in grams[:20] for gram in text)

    unseen = [gram for text in grams[20:] for gram in text]
    wanted = torch.tensor([kneser_ney(counted, gram[:2], gram[2]) for gram in unseen])
    _, inputs, targets = torch.tensor(unseen).T[:, None]
    positions = torch.cat([torch.arange(len(text)) for text in documents[20:]])[None]
    batch = Batch(inputs, positions, targets)
    torch.testing.assert_close(counts.probabilities([batch]), wanted)
    table = counts.distribution(counts.contexts(batch))
    torch.testing.assert_close(table.gather(1, targets.T)[:, 0], wanted)


def test_positions_without_a_target_get_no_probability():
    batch = Batch.of([[START, 5, 6]], [[0, 1, 2]], [[5, IGNORE, 5]])
    assert len(count([5, 6, 5, END], 3).probabilities([batch])) == 2


def test_a_long_corpus_is_sampled_from_end_to_end(monkeypatch):
    monkeypatch.setattr(ngrams, "_MAX_TOKENS", 100)
    monkeypatch.setattr(ngrams, "_STRETCH", 10)
    counts = count([5] * 500 + [6] * 500, 2)
    assert counts.levels[0].cumulative[-1] == 100
    assert counts.frequency[5] == counts.frequency[6] == 0.5
