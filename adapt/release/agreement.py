"""Measuring whether an export predicts what the model predicts in transformers.

Perplexity alone can hide a difference, since another model may be as good by chance. So the two are compared
at every position, by the Kullback-Leibler divergence between their predictions of the next token.
"""

import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from transformers import PreTrainedModel

from adapt.model.loading import context_length
from adapt.tokenizer import PROBES, TextTokenizer

MAX_DIVERGENCE = 0.02
"""In nats per token. In trials, 16-bit rounding gave up to 0.004 (with experts), and a lost LM head 0.97."""

_WINDOW, _WINDOWS = 512, 2  # For each kind of text. With a large model, this takes a laptop minutes.
_LOGIT_RANGE = 16  # llama.cpp saves no logit that is further than this below the largest.


class Reference:
    """A model in transformers, on the CPU. The model is modified in place, so do not reuse it.

    It computes in fp32, since most CPUs are slow in 16 bits. A weight is converted only while it is in use,
    so the model needs little more memory than its file.
    """

    def __init__(self, model: PreTrainedModel, tokenizer: TextTokenizer) -> None:
        self.model, self.tokenizer = model.eval(), tokenizer
        self.window = min(_WINDOW, context_length(model.config) or _WINDOW)
        for path, module in list(model.named_modules()):
            if "embed_tokens_per_layer" in path:  # Gemma's is only looked up, and can be half of the model.
                continue
            for name, parameter in list(module.named_parameters(recurse=False)):
                if parameter.dtype in (torch.bfloat16, torch.float16):
                    parametrize.register_parametrization(module, name, _ToFloat(), unsafe=True)

    def sample(self, texts: Sequence[str]) -> str:
        """Return enough of the texts to fill the windows. The probes pad a very small corpus."""
        text = unicodedata.normalize("NFC", "\n".join([*texts, *PROBES]))
        offsets = self.tokenizer.backend.encode(text, add_special_tokens=False).offsets
        return text[: offsets[: _WINDOWS * self.window + self.window // 4][-1][1]]

    def windows(self, text: str) -> Iterator[list[int]]:
        """Yield the ids of the text in windows that each begin with the start token."""
        ids = self.tokenizer.encode([text])[0]
        for first in range(0, len(ids), self.window - 1):
            yield [self.tokenizer.start_id, *ids[first : first + self.window - 1]]

    @torch.no_grad()
    def predict(self, ids: Sequence[int]) -> Tensor:
        """Return the log-probabilities of the next token after each id but the last."""
        return self.model(input_ids=torch.tensor([ids[:-1]]), use_cache=False).logits[0].log_softmax(-1)

    def cost_of_other_tokens(self, ours: Sequence[int], theirs: Sequence[int]) -> float:
        """Return by what share the loss on a text rises when the model reads it as `theirs`."""
        before = after = 0.0
        for our_ids, their_ids in _same_passages(self.tokenizer, ours, theirs, self.window // 2):
            loss = self._loss(our_ids)
            before += loss
            after += loss if their_ids == our_ids else self._loss(their_ids)
        return after / before - 1

    def _loss(self, ids: Sequence[int]) -> float:
        start = self.tokenizer.start_id
        windows = (ids[first : first + self.window - 1] for first in range(0, len(ids), self.window - 1))
        return sum(_total_loss(self.predict([start, *window]), window) for window in windows)


class _ToFloat(nn.Module):
    def forward(self, weight: Tensor) -> Tensor:
        return weight.float()


@dataclass(frozen=True)
class Agreement:
    divergence: float
    """The mean over the positions, in nats."""
    own_bits_per_byte: float
    exported_bits_per_byte: float

    @property
    def is_same_model(self) -> bool:
        return self.divergence <= MAX_DIVERGENCE  # NaN fails this too.

    @property
    def cost(self) -> float:
        """Return the relative increase in bits per byte from the model to its export."""
        return self.exported_bits_per_byte / self.own_bits_per_byte - 1


def compare(reference: Reference, predictions: Iterable[tuple[Sequence[int], Tensor]]) -> Agreement:
    """Compare an export's predictions with the reference's.

    `predictions` has the ids of each window, and the export's log-probabilities for its last tokens.
    """
    divergence = own_loss = exported_loss = 0.0
    scored: list[int] = []
    for ids, exported in predictions:
        own, targets = reference.predict(ids)[-len(exported) :], ids[-len(exported) :]
        width = min(own.shape[1], exported.shape[1])  # An export may leave out rows that no token has.
        own, exported = (_clipped(each[:, :width]) for each in (own, exported))
        own_loss += _total_loss(own, targets)
        exported_loss += _total_loss(exported, targets)
        own, exported = own.log_softmax(-1), exported.log_softmax(-1)
        divergence += nn.functional.kl_div(exported, own, reduction="sum", log_target=True).item()
        scored += targets
    size = sum(len(reference.tokenizer.bytes_of(token)) for token in scored) * math.log(2)
    return Agreement(divergence / len(scored), own_loss / size, exported_loss / size)


def _clipped(log_probabilities: Tensor) -> Tensor:
    return log_probabilities.clamp(min=log_probabilities.amax(-1, keepdim=True) - _LOGIT_RANGE)


def _total_loss(log_probabilities: Tensor, targets: Sequence[int]) -> float:
    return nn.functional.nll_loss(log_probabilities, torch.tensor(targets), reduction="sum").item()


def _same_passages(
    tokenizer: TextTokenizer, ours: Sequence[int], theirs: Sequence[int], length: int
) -> Iterator[tuple[Sequence[int], Sequence[int]]]:
    """Cut two encodings of one text at the same places, about every `length` tokens."""
    our_ends, their_ends = (
        accumulate(len(tokenizer.bytes_of(token)) for token in ids) for ids in (ours, theirs)
    )
    their_counts = {end: count for count, end in enumerate(their_ends, 1)}
    cuts = [(0, 0)]
    for count, end in enumerate(our_ends, 1):
        if count - cuts[-1][0] >= length and end in their_counts:
            cuts.append((count, their_counts[end]))
    for (our_start, their_start), (our_end, their_end) in pairwise([*cuts, (len(ours), len(theirs))]):
        yield ours[our_start:our_end], theirs[their_start:their_end]
