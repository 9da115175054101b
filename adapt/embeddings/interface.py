"""What an initialiser is given, and what it returns.

An initialiser is a function from `Inputs` to `NewEmbeddings`, with a line in `adapt.registry.INITIALIZERS`.
It must not change its inputs, because `auto` may try several initialisers. `mean_resizing.py` is a short
example. A run does not notice changes to code, so use a new `output` after you edit an initialiser.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from adapt.corpus import Corpus
from adapt.data.replay import sample_sequences
from adapt.data.text import TextMixture, mixture_shares
from adapt.data.token_store import Stream
from adapt.embeddings.comprehension import window_length
from adapt.model.loading import copy_model, is_tied, load_model
from adapt.model.ngrams import Ngrams
from adapt.model.packed import Batch
from adapt.model.scoring import SHORT_WINDOW, FrozenModel, scoring_batches
from adapt.recipe import Role
from adapt.tokenizer import TextTokenizer

Pieces = Sequence[Sequence[int]]
"""For each token of the new vocabulary, the base's tokens that spell it. There may be none."""

# Many short sequences show more documents for the same work, and a bigram needs no long context.
_SEQUENCE_LENGTH, _BATCH_SIZE = 32, 8
BATCH_TOKENS = _SEQUENCE_LENGTH * _BATCH_SIZE
_REPLAY_BATCHES = 8
# `auto` scores initialisers on the last replay batches, so a method that could overfit must not read them.
_SCORED_REPLAY_BATCHES = 2
# Initialisers differ by tens of per cent, so a short text is enough to rank them.
_HELD_OUT_TOKENS = 512
# A model within 15% of the bigrams' held-out loss has little to gain from being fitted to them.
_NEAR_BIGRAMS = 1.15
# The bigrams give no probability at all to a token that the training text lacks.
_UNSEEN_PROBABILITY = 1e-7


@dataclass(frozen=True)
class NewEmbeddings:
    """Weights for the new tokens, in the order of `Inputs.new_ids`. None keeps the subword mean."""

    input: Tensor | None = None
    """Of shape (new tokens, hidden size). Where the model ties the two, this is its LM head too."""
    lm_head: Tensor | None = None
    """Of the same shape. Where the model ties the two, this is written over `input`."""
    lm_head_bias: Tensor | None = None
    warnings: Sequence[str] = ()
    """Shown to the user, and repeated in the report, if these weights are chosen."""
    lm_head_ids: list[int] | None = None
    """The tokens of `lm_head` and its bias, if old ones are among them. A tied LM head is then untied."""

    @property
    def is_finite(self) -> bool:
        weights = self.input, self.lm_head, self.lm_head_bias
        return all(weight.isfinite().all() for weight in weights if weight is not None)

    @torch.no_grad()
    def write_into(self, model: PreTrainedModel, new_ids: list[int]) -> None:
        head = model.get_output_embeddings()
        if self.lm_head_ids and is_tied(model):
            head.weight = torch.nn.Parameter(head.weight.clone())
            model.config.tie_word_embeddings = False
        for parameter, ids, values in (
            (model.get_input_embeddings().weight, new_ids, self.input),
            (head.weight, self.lm_head_ids or new_ids, self.lm_head),
            (head.bias, self.lm_head_ids or new_ids, self.lm_head_bias),
        ):
            if values is not None:
                parameter[ids] = values.to(parameter)


@dataclass(frozen=True)
class Inputs:
    """The base, the tokenizer and the data. Costly values are computed on first use."""

    model: PreTrainedModel
    """The base, resized and indexed by the new tokenizer's ids. A new embedding is its pieces' mean."""
    base: Path
    """The folder of the unchanged base."""
    base_tokenizer: TextTokenizer
    tokenizer: TextTokenizer
    pieces: Pieces
    """The ids are the base's. Look them up in `load_base()`, because `model` may number them differently."""
    new_ids: list[int]
    """The tokens to initialise, in ascending order."""
    corpus: Corpus
    streams: Sequence[Stream]
    """The corpus's training text, in the new tokens."""
    seed: int
    precision: str = "auto"
    """The recipe's `training.precision`, for any `FrozenModel`."""
    may_untie: bool = True
    """The recipe's `embeddings.untie`."""
    held_out_tokens: int = _HELD_OUT_TOKENS
    """The approximate length of `held_out`."""

    def load_base(self) -> PreTrainedModel:
        """Load the unchanged base, which is indexed by its own tokenizer's ids."""
        return load_model(self.base)

    def frozen_copy(self) -> FrozenModel:
        """Return a copy of `model` to run, whose new rows of the LM head are in fp32 and may be changed."""
        frozen = FrozenModel(copy_model(self.model), self.new_ids, precision=self.precision)
        head = frozen.packed.lm_head.blocks[-1]
        head.data = head.data.float()
        return frozen

    def frozen_with(self, embeddings: NewEmbeddings) -> FrozenModel:
        """Return a copy of `model` to run, as it would be saved with these embeddings."""
        model = copy_model(self.model)
        embeddings.write_into(model, self.new_ids)
        return FrozenModel(model, precision=self.precision)

    def target_batches(self, count: int) -> list[Batch]:
        """Return that many batches of the new language's training text."""
        return self._batches(self._streams("target"), count)

    def target_stretches(self, length: int, max_tokens: int) -> np.ndarray:
        """Return the new language's training text in rows of that length. A long text is sampled evenly."""
        streams = [stream.tokens for stream in self._streams("target")]
        stride = 1 + sum(map(len, streams)) // max_tokens
        rows = (tokens[: len(tokens) // length * length].reshape(-1, length)[::stride] for tokens in streams)
        return np.concatenate(list(rows), dtype=np.int64)

    def fitting_replay_batches(self, count: int) -> list[Batch]:
        """Return that many replay batches that `auto` does not score, or fewer if the model wrote them."""
        batches = self.replay_batches[:-_SCORED_REPLAY_BATCHES]
        if streams := self._streams("replay"):
            batches += self._batches(streams, count + _SCORED_REPLAY_BATCHES)[_REPLAY_BATCHES:]
        return batches

    @property
    def scored_replay_batches(self) -> list[Batch]:
        return self.replay_batches[-_SCORED_REPLAY_BATCHES:]

    @cached_property
    def spellings(self) -> Pieces:
        """`pieces`, in which the start token stands in for a token that has none."""
        return [spelling or [self.base_tokenizer.start_id] for spelling in self.pieces]

    @cached_property
    def replay_batches(self) -> list[Batch]:
        """Text on which the model must not get worse. If the corpus has none, the model writes some."""
        if streams := self._streams("replay"):
            return self._batches(streams, _REPLAY_BATCHES)
        writer = FrozenModel(copy_model(self.model), precision=self.precision)
        ids = sample_sequences(writer, self.tokenizer.start_id, _SEQUENCE_LENGTH, suppressed=self.new_ids)
        position_ids = torch.arange(_SEQUENCE_LENGTH).repeat(_BATCH_SIZE, 1)
        return [Batch(part[:, :-1], position_ids, part[:, 1:]) for part in ids.split(_BATCH_SIZE)]

    @cached_property
    def held_out(self) -> list[str]:
        """A short target text for comparing initialisers. Nothing may be fitted to it."""
        return self.corpus.held_out("target", self._streams("target")[0].bytes_of(self.held_out_tokens))

    def held_out_batches(self, tokenizer: TextTokenizer) -> list[Batch]:
        return scoring_batches(tokenizer, self.held_out, window_length(self.model.config), SHORT_WINDOW)

    @property
    def has_translations(self) -> bool:
        return any(self.corpus.train_pairs()) or any(self.corpus.dictionary())

    @cached_property
    def base_knows_language(self) -> bool:
        """Whether the base, with its own tokenizer, predicts the text nearly as well as the bigrams do."""
        return self.is_near_bigrams(self.base_loss)

    @cached_property
    def base_loss(self) -> float:
        """The base's loss, summed over the held-out text, in nats."""
        base = FrozenModel(self.load_base(), precision=self.precision)
        return base.loss(self.held_out_batches(self.base_tokenizer))

    @cached_property
    def bigrams(self) -> Ngrams:
        """The bigram model of the target's training text."""
        tokens, tokenizer = [stream.tokens for stream in self._streams("target")], self.tokenizer
        return Ngrams.count(tokens, tokenizer.size, tokenizer.start_id, tokenizer.end_id, order=2)

    @cached_property
    def bigram_loss(self) -> float:
        """The bigram model's loss, summed over the held-out text, in nats."""
        probs = self.bigrams.probabilities(self.held_out_batches(self.tokenizer))
        return -probs.clamp(min=_UNSEEN_PROBABILITY).log().sum().item()

    def is_near_bigrams(self, held_out_loss: float) -> bool:
        return held_out_loss < _NEAR_BIGRAMS * self.bigram_loss

    def _streams(self, role: Role) -> list[Stream]:
        return [stream for stream in self.streams if stream.role == role]

    def _batches(self, streams: list[Stream], count: int) -> list[Batch]:
        shares = mixture_shares(streams, weights={}, replay_share=0.5)  # With one role, any share will do.
        seed = self.seed ^ 1  # With the same seed, training would begin with the same text.
        mixture = TextMixture(
            streams, shares, _SEQUENCE_LENGTH, self.tokenizer.start_id, self.tokenizer.end_id, seed
        )
        return [mixture.batch(range(n * _BATCH_SIZE, (n + 1) * _BATCH_SIZE)) for n in range(count)]
