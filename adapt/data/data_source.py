"""What a stage trains on. A new kind of data is a subclass, and a line in `adapt.registry.DATA_SOURCES`.

A data source is an endless, numbered list of sequences, each a pure function of the seed and its number.
A resumed run therefore skips no data and stores no random state, and any number of ranks sees the same data.
"""

from abc import ABC, abstractmethod
from collections import Counter
from functools import lru_cache
from typing import Self

import numpy as np

from adapt import registry
from adapt.model.packed import Batch
from adapt.recipe import Recipe
from adapt.runs.folder import RunFolder


class DataSource(ABC):
    @classmethod
    @abstractmethod
    def open(cls, recipe: Recipe, folder: RunFolder, sequence_length: int) -> Self:
        """Open what the steps before training wrote."""

    @property
    def epoch_tokens(self) -> int | None:
        """Return the tokens in one epoch, or None to use those of one pass over the target text."""
        return None

    @abstractmethod
    def batch(self, sequences: range) -> Batch:
        """Build a batch. An empty range gives one with no targets, so that an idle rank stays in sync."""

    @abstractmethod
    def tokens_before(self, sequence: int) -> Counter[str]:
        """Count the tokens of all earlier sequences, by origin. The report has them as `training.mix`."""

    def bytes_before(self, sequence: int) -> float | None:
        """Return the bytes of text that those tokens stand for, where that is known."""
        return None

    @property
    def warnings(self) -> list[str]:
        """Return the warnings to show before training."""
        return []


def open_data_source(name: str, recipe: Recipe, folder: RunFolder, sequence_length: int) -> DataSource:
    return registry.load(registry.DATA_SOURCES[name]).open(recipe, folder, sequence_length)


@lru_cache(maxsize=256)
def shuffled(count: int, seed: int, stream: int, epoch: int) -> np.ndarray:
    """Return the order in which an epoch takes its `count` sequences."""
    # RandomState's stream is frozen across NumPy releases, and Generator's is not.
    return np.random.RandomState([seed, stream, epoch]).permutation(count)
