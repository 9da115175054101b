"""The `parallel` data source: sentence pairs, among the sequences of `text`.

A pair is one document, a sentence on one line and its translation on the next, in either order (Qorib et al.,
arXiv 2506.13044). Text stays in the mixture, since pairs alone are few and narrow.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Self

import numpy as np
import torch

from adapt import tokenizer
from adapt.corpus import Corpus, Pair
from adapt.data.data_source import DataSource, shuffled
from adapt.data.text import TextMixture
from adapt.errors import AdaptError
from adapt.model.packed import Batch
from adapt.recipe import Recipe
from adapt.runs.folder import RunFolder
from adapt.tokenizer import TextTokenizer

_PAIR_SHARE = Fraction(1, 4)  # Of the sequences.
_MEASURED_PAIRS = 2000
_STREAM = 2**16  # The pairs' stream number in `shuffled`, which no text stream has.


@dataclass(frozen=True)
class PairsAndText(DataSource):
    pairs: Sequence[Pair]
    tokenizer: TextTokenizer
    text: TextMixture

    @classmethod
    def open(cls, recipe: Recipe, folder: RunFolder, sequence_length: int) -> Self:
        if not (pairs := Corpus(folder.corpus).indexed_pairs()):
            raise AdaptError(
                "No pair of `data.parallel` is left to train on. Add more pairs, or set `data: text` in the "
                "stage."
            )
        text = TextMixture.open(recipe, folder, sequence_length)
        # With the same seed, it would repeat the windows of an earlier stage on `text`.
        text = replace(text, seed=recipe.seed ^ 2)
        return cls(pairs, tokenizer.load(folder.initial), text)

    @property
    def epoch_tokens(self) -> int:
        return pair_epoch_tokens(self.pairs, self.tokenizer)

    def batch(self, sequences: range) -> Batch:
        first, end = _turns_before(sequences.start), _turns_before(sequences.stop)
        of_text = range(sequences.start - first, sequences.stop - end)
        parts = [self._sequence(turn) for turn in range(first, end)]
        if of_text or not parts:
            parts.append(self.text.batch(of_text))
        batch = Batch.join(parts)
        return batch._replace(is_pair=torch.arange(len(batch.targets)) < end - first)

    def tokens_before(self, sequence: int) -> Counter[str]:
        turns = _turns_before(sequence)
        return self.text.tokens_before(sequence - turns) + Counter(parallel=turns * self.text.sequence_length)

    @property
    def warnings(self) -> list[str]:
        if self._tokens_per_pair <= self.text.sequence_length:
            return []
        return [
            f"A pair takes {self._tokens_per_pair:,.0f} tokens on average, so most pairs are cut off at the "
            f"`training.sequence_length` of {self.text.sequence_length}. Raise it, or use shorter pairs."
        ]

    @cached_property
    def _tokens_per_pair(self) -> float:
        return mean_pair_tokens(self.pairs, self.tokenizer)

    def _sequence(self, turn: int) -> Batch:
        """Build a sequence of pairs, the last of them truncated. The next sequence begins near that pair."""
        length, start, end = self.text.sequence_length, self.text.start_id, self.text.end_id
        places = (
            place
            for ids in self._documents(int(turn * max(1, length / self._tokens_per_pair)))
            for place in zip([start, *ids], itertools.count(), [*ids, end])
        )
        input_ids, position_ids, targets = np.array(list(itertools.islice(places, length))).T[:, None]
        return Batch.of(input_ids, position_ids, targets, [True])

    def _documents(self, first: int) -> Iterator[list[int]]:
        for number in itertools.count(first):
            epoch, place = divmod(number, len(self.pairs))
            index = int(shuffled(len(self.pairs), self.text.seed, _STREAM, epoch)[place])
            # Two epochs show each pair in both directions.
            sides = self.pairs[index] if (index + epoch) % 2 else reversed(self.pairs[index])
            yield from self.tokenizer.encode(["\n".join(sides)])


def pair_epoch_tokens(pairs: Sequence[Pair], tokenizer: TextTokenizer) -> int:
    """Return the training tokens, text included, of one pass over the pairs."""
    return math.ceil(len(pairs) * mean_pair_tokens(pairs, tokenizer) / _PAIR_SHARE)


def mean_pair_tokens(pairs: Sequence[Pair], tokenizer: TextTokenizer) -> float:
    sample = ["\n".join(pairs[n]) for n in range(0, len(pairs), 1 + len(pairs) // _MEASURED_PAIRS)]
    return 1 + sum(map(len, tokenizer.encode(sample))) / max(len(sample), 1)


def _turns_before(sequence: int) -> int:
    """Count the earlier sequences that hold pairs."""
    return math.floor(sequence * _PAIR_SHARE)
