"""What an initialiser is given, and what it returns.

An initialiser is a function from `Inputs` to `NewEmbeddings`, in a file of its own, with a line in
`adapt.registry.INITIALIZERS`. It leaves its inputs unchanged, since `auto` may try several.
`mean_resizing.py` is the shortest one to learn from. Code is in no fingerprint, so a run finds `initial/` up
to date after an initialiser is edited: use a new `output`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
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
from adapt.model.layers import text_backbone
from adapt.model.loading import context_length, copy_model, is_tied, load_model
from adapt.model.ngrams import Ngrams
from adapt.model.packed import Batch, PackedModel
from adapt.model.scoring import SHORT_WINDOW, FrozenModel, scoring_batches
from adapt.recipe import Role
from adapt.tokenizer import TextTokenizer

Pieces = Sequence[Sequence[int]]
"""For each token of the new vocabulary, the base's tokens that spell it. There may be none."""

# Many short sequences show more documents for the same work, and a bigram needs no long context.
_SEQUENCE_LENGTH, _BATCH_SIZE = 32, 8
BATCH_TOKENS = _SEQUENCE_LENGTH * _BATCH_SIZE
_REPLAY_BATCHES = 8
JUDGED_REPLAY_BATCHES = 2
"""How many of the last replay batches `auto` scores. A method that could overfit them leaves them out."""
# Initialisers differ by tens of per cent, which this little text shows.
_HELD_OUT_TOKENS = 512
# A model within 15% of the bigrams' held-out loss has little to gain from being fitted to them.
_NEAR_BIGRAMS = 1.15
# The bigrams give no probability at all to a token that the training text lacks.
_UNSEEN_PROBABILITY = 1e-7


@dataclass(frozen=True)
class NewEmbeddings:
    """Weights for the new tokens, in the order of `Inputs.new_ids`. What is None keeps the subword mean."""

    input: Tensor | None = None
    """Of shape (new tokens, hidden size). Where the model ties the two, this is its LM head too."""
    lm_head: Tensor | None = None
    """Of the same shape. Where the model ties the two, this is written over `input`."""
    lm_head_bias: Tensor | None = None
    backbone: dict[str, Tensor] = field(default_factory=dict)
    """Other parameters to replace, by their names in `PackedModel.backbone`."""
    warnings: Sequence[str] = ()
    """What the user should hear if these are kept. The report repeats them."""
    lm_head_ids: list[int] | None = None
    """The tokens of `lm_head` and its bias, if old ones are among them. A tied LM head is then untied."""

    @classmethod
    def of(cls, fitted: PackedModel, modules: Sequence[str] = ()) -> "NewEmbeddings":
        """The new tokens' weights in a fitted copy, and those of the backbone's named modules."""
        embeddings, head = (
            matrix.blocks[-1].detach().cpu() for matrix in (fitted.embeddings, fitted.lm_head)
        )
        backbone = {
            name: parameter.detach().cpu()
            for module in modules
            for name, parameter in fitted.backbone.get_submodule(module).named_parameters(prefix=module)
        }
        if fitted.has_bias and fitted.untied_head is not None:
            return cls(embeddings, head[:, :-1], head[:, -1], backbone)
        return cls(embeddings, head, None, backbone)

    @property
    def is_finite(self) -> bool:
        weights = self.input, self.lm_head, self.lm_head_bias, *self.backbone.values()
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
        for name, values in self.backbone.items():
            parameter = text_backbone(model).get_parameter(name)
            parameter.data = values.to(parameter, copy=True)  # The old values may be shared with a copy.


@dataclass(frozen=True)
class Inputs:
    """The base, the tokenizer and the data. What is costly is worked out on first use."""

    model: PreTrainedModel
    """The base, resized and indexed by the new tokenizer's ids. A new embedding is its pieces' mean."""
    base: Path
    """The folder of the base as it came."""
    base_tokenizer: TextTokenizer
    tokenizer: TextTokenizer
    pieces: Pieces
    """In the base's ids, so look them up in `load_base()`: a new tokenizer has renumbered `model`."""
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
    """About how long `held_out` is."""

    def load_base(self) -> PreTrainedModel:
        """Load the base as it came, indexed by its own tokenizer's ids."""
        return load_model(self.base)

    def frozen_copy(self, fp32_modules: Sequence[str] = ()) -> FrozenModel:
        """Copy `model` to run, and to change its embeddings, its LM head and its `fp32_modules`."""
        frozen = FrozenModel(copy_model(self.model, fp32_modules), self.new_ids, fp32_modules, self.precision)
        head = frozen.packed.lm_head.blocks[-1]
        head.data = head.data.float()
        return frozen

    def frozen_with(self, embeddings: NewEmbeddings) -> FrozenModel:
        """Copy `model` to run, as it would be saved with those embeddings."""
        model = copy_model(self.model)
        embeddings.write_into(model, self.new_ids)
        return FrozenModel(model, precision=self.precision)

    def target_batches(self, count: int) -> list[Batch]:
        """Return that many batches of the new language's training text."""
        return self._batches(self._streams("target"), count)

    def target_stretches(self, length: int, most_tokens: int) -> np.ndarray:
        """The new language's training text in rows of that length. A long one is sampled evenly."""
        streams = [stream.tokens for stream in self._streams("target")]
        stride = 1 + sum(map(len, streams)) // most_tokens
        rows = (tokens[: len(tokens) // length * length].reshape(-1, length)[::stride] for tokens in streams)
        return np.concatenate([*rows], dtype=np.int64)

    def fitting_replay_batches(self, most: int) -> list[Batch]:
        """Replay text that `auto` does not judge by. The model writes only a few batches."""
        streams = self._streams("replay")
        more = self._batches(streams, most + JUDGED_REPLAY_BATCHES)[_REPLAY_BATCHES:] if streams else []
        return self.replay_batches[:-JUDGED_REPLAY_BATCHES] + more

    @cached_property
    def spellings(self) -> Pieces:
        """`pieces`, in which the start token stands in for a token that has none."""
        return [spelling or [self.base_tokenizer.start_id] for spelling in self.pieces]

    @cached_property
    def replay_batches(self) -> list[Batch]:
        """Text in which the model must not change. With none in the corpus, the model writes some."""
        if streams := self._streams("replay"):
            return self._batches(streams, _REPLAY_BATCHES)
        writer = FrozenModel(copy_model(self.model), precision=self.precision)
        ids = sample_sequences(writer, self.tokenizer.start_id, _SEQUENCE_LENGTH, suppressed=self.new_ids)
        position_ids = torch.arange(_SEQUENCE_LENGTH).repeat(_BATCH_SIZE, 1)
        return [Batch(part[:, :-1], position_ids, part[:, 1:]) for part in ids.split(_BATCH_SIZE)]

    @cached_property
    def held_out(self) -> list[str]:
        """A little target text to judge by, which nothing may be fitted to."""
        return self.corpus.held_out("target", self._streams("target")[0].bytes_of(self.held_out_tokens))

    def held_out_batches(self, tokenizer: TextTokenizer) -> list[Batch]:
        return scoring_batches(tokenizer, self.held_out, self._window, SHORT_WINDOW)

    @property
    def has_translations(self) -> bool:
        return any(self.corpus.train_pairs()) or any(self.corpus.dictionary())

    @cached_property
    def base_knows_language(self) -> bool:
        """Whether the base, with its own tokenizer, predicts it nearly as well as the bigrams do."""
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

    @property
    def _window(self) -> int:
        return min(SHORT_WINDOW, context_length(self.model.config) or SHORT_WINDOW)

    def _streams(self, role: Role) -> list[Stream]:
        return [stream for stream in self.streams if stream.role == role]

    def _batches(self, streams: list[Stream], count: int) -> list[Batch]:
        shares = mixture_shares(streams, weights={}, replay_share=0.5)  # With one role, any share will do.
        seed = self.seed ^ 1  # Not training's own, which would then begin with the same text.
        mixture = TextMixture(
            streams, shares, _SEQUENCE_LENGTH, self.tokenizer.start_id, self.tokenizer.end_id, seed
        )
        return [mixture.batch(range(n * _BATCH_SIZE, (n + 1) * _BATCH_SIZE)) for n in range(count)]
