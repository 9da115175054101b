"""The `text` data source: target and replay documents, mixed and packed without padding.

Each stream is a ring of tokens, cut into windows that are shuffled again for each epoch. A sequence is one
window, and the streams take turns by their shares.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Self

import numpy as np

from adapt import tokenizer
from adapt.data.data_source import DataSource, shuffled
from adapt.data.token_store import Stream, open_store
from adapt.model.packed import IGNORE, Batch
from adapt.recipe import Recipe
from adapt.runs.folder import RunFolder

# Documents' first tokens are gathered from this much of a stream: thousands of them, for 20 MB of reading.
_OPENINGS_WITHIN = 5_000_000


@dataclass(frozen=True)
class TextMixture(DataSource):
    streams: Sequence[Stream]
    shares: Sequence[Fraction]
    """Each stream's share of the sequences. Fractions are exact, so every machine rounds the same way."""
    sequence_length: int
    start_id: int
    end_id: int
    seed: int

    @classmethod
    def open(cls, recipe: Recipe, folder: RunFolder, sequence_length: int) -> Self:
        streams = open_store(folder.tokens, folder.written_replay)
        shares = mixture_shares(streams, recipe.data.weights, recipe.data.replay_share)
        vocabulary = tokenizer.load(folder.initial)
        return cls(streams, shares, sequence_length, vocabulary.start_id, vocabulary.end_id, recipe.seed)

    @property
    def sequence_targets(self) -> int:
        """Return the targets in a sequence. One position is reserved for a start token."""
        return self.sequence_length - 1

    def batch(self, sequences: range) -> Batch:
        shape = (max(1, len(sequences)), self.sequence_length)
        input_ids = np.full(shape, self.start_id)
        targets = np.full(shape, IGNORE)
        starts_document = np.zeros(shape, dtype=bool)
        is_replay = np.zeros(shape[0], dtype=bool)
        for index, sequence in enumerate(sequences):
            stream, turn = self._locate(sequence)
            is_replay[index] = self.streams[stream].role == "replay"
            window = self._window(stream, turn)
            previous, tokens = window[:-1], window[1:]
            # A document is read as the start token, its text, and the end token as its last target.
            starts = previous == self.end_id
            # A window that begins inside a document has a start token at position 0. In any other window, the
            # last position is unused.
            span = slice(0, -1) if starts[0] else slice(1, None)
            input_ids[index, span] = np.where(starts, self.start_id, previous)
            targets[index, span] = tokens
            starts_document[index, span] = starts
            if is_replay[index] and not starts[0]:
                # The extra position learns how a document begins. Replay documents are long, so beginnings
                # are rare, and the model would forget that a text can begin in the old language.
                openings = self._openings[stream]
                targets[index, 0] = openings[turn % len(openings)]
        # A position counts from the latest start of a document.
        places = np.arange(self.sequence_length)
        position_ids = places - np.maximum.accumulate(np.where(starts_document, places, 0), axis=1)
        return Batch.of(input_ids, position_ids, targets, is_replay)

    def tokens_before(self, sequence: int) -> Counter[str]:
        counts = zip(self.streams, self._turns_before(sequence), strict=True)
        return Counter({stream.name: turns * self.sequence_targets for stream, turns in counts})

    def bytes_before(self, sequence: int) -> float:
        """Estimate them from each stream's mean bytes per token."""
        tokens = self.tokens_before(sequence)
        return sum(tokens[stream.name] * stream.text_bytes / len(stream.tokens) for stream in self.streams)

    def _turns_before(self, sequence: int) -> list[int]:
        """Count the earlier sequences of each stream. Each takes its share of those not yet assigned."""
        turns = []
        left, share_left = sequence, sum(self.shares)
        for share in self.shares:
            turns.append(math.floor(left * share / share_left) if share else 0)
            left -= turns[-1]
            share_left -= share
        return turns

    def _locate(self, sequence: int) -> tuple[int, int]:
        """Return the stream of a sequence, and the number of earlier sequences from that stream."""
        turns = zip(self._turns_before(sequence), self._turns_before(sequence + 1), strict=True)
        return next((stream, before) for stream, (before, after) in enumerate(turns) if after > before)

    def _window(self, stream: int, turn: int) -> np.ndarray:
        """Return a sequence's targets, preceded by the token before them."""
        tokens = self.streams[stream].tokens
        count = math.ceil(len(tokens) / self.sequence_targets)
        epoch, place = divmod(turn, count)
        # An epoch continues where the last one ended, so no token is left out and the boundaries move.
        window = epoch * count + int(shuffled(count, self.seed, stream, epoch)[place])
        first = window * self.sequence_targets
        return tokens[np.arange(first - 1, first + self.sequence_targets) % len(tokens)]

    @cached_property
    def _openings(self) -> list[np.ndarray]:
        """Return the first tokens of each stream's early documents."""
        heads = (stream.tokens[:_OPENINGS_WITHIN] for stream in self.streams)
        return [np.append(head[0], head[1:][head[:-1] == self.end_id]) for head in heads]


def mixture_shares(
    streams: Sequence[Stream], weights: Mapping[str, float], replay_share: float
) -> list[Fraction]:
    """Return each stream's share. Within target and replay, it is proportional to tokens times weight."""
    sizes = [len(stream.tokens) * Fraction(str(weights.get(stream.name, 1))) for stream in streams]
    totals: dict[str, Fraction] = {}
    for stream, size in zip(streams, sizes, strict=True):
        totals[stream.role] = totals.get(stream.role, 0) + size
    replay = Fraction(str(replay_share)) if "replay" in totals else Fraction(0)
    role_shares = {"target": 1 - replay, "replay": replay}
    return [role_shares[s.role] * size / totals[s.role] for s, size in zip(streams, sizes, strict=True)]
