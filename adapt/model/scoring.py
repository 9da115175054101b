"""Scoring text with forward passes alone, in bits per byte, which compare across tokenizers."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from transformers import PreTrainedModel

from adapt.model.attention import choose_attention
from adapt.model.hardware import autocast, cast_weights, choose_precision, default_device, memory_available
from adapt.model.packed import IGNORE, Batch, PackedModel
from adapt.tokenizer import TextTokenizer

SHORT_WINDOW = 256
"""The longest sequence that is scored before training, when a large base may be on a CPU."""


def bits_per_byte(nats: float, texts: Sequence[str]) -> float:
    return nats / math.log(2) / sum(len(text.encode()) for text in texts)


class Window(NamedTuple):
    inputs: list[int]
    targets: list[int]
    """The tokens that follow the last inputs. Earlier inputs are only context."""


def windows(tokens: list[int], start_id: int, length: int) -> Iterator[Window]:
    """Score each token once, after the start token. Later windows spend a quarter on context."""
    done = 0
    while done < len(tokens):
        first = max(0, done - max(1, length // 4))
        end = min(len(tokens), first + length)
        yield Window([start_id, *tokens[first : end - 1]], tokens[done:end])
        done = end


def scoring_batches(
    tokenizer: TextTokenizer, texts: Sequence[str], length: int, batch_tokens: int
) -> list[Batch]:
    start_id = tokenizer.start_id
    pending = [window for ids in tokenizer.encode(texts) for window in windows(ids, start_id, length)]
    return [batch for _, batch in batched_windows(pending, start_id, batch_tokens)]


def batched_windows(
    unsorted: Iterable[Window], padding: int, batch_tokens: int
) -> Iterator[tuple[list[Window], Batch]]:
    """Batch windows of similar length together, padded on the right, where a causal model cannot see."""
    pending = sorted(unsorted, key=lambda window: -len(window.inputs))
    first = 0
    while first < len(pending):
        length = len(pending[first].inputs)
        group = pending[first : first + max(1, batch_tokens // length)]
        input_ids = torch.full((len(group), length), padding)
        targets = torch.full_like(input_ids, IGNORE)
        for index, window in enumerate(group):
            end = len(window.inputs)
            input_ids[index, :end] = torch.tensor(window.inputs)
            targets[index, end - len(window.targets) : end] = torch.tensor(window.targets)
        yield group, Batch(input_ids, torch.arange(length).repeat(len(group), 1), targets)
        first += len(group)


class FrozenModel:
    """A model with no gradients, ready for forward passes before training, on a GPU if it fits on one.

    The original model is unusable afterwards, because its matrices are cast to `precision`.
    """

    def __init__(self, model: PreTrainedModel, new_ids: Sequence[int] = (), precision: str = "auto") -> None:
        self.device = _device_for(model, precision)
        if (self.device.type, precision) == ("cpu", "fp16"):  # That was meant for the GPU.
            precision = "auto"
        self.precision = choose_precision(precision, self.device)
        self.packed = packed = PackedModel(model, new_ids)
        cast_weights(packed.parameters(), self.precision)
        packed.requires_grad_(False).to(self.device)
        choose_attention(packed.backbone, self.device, self.precision, SHORT_WINDOW)

    def autocast(self) -> torch.autocast:
        return autocast(self.device, self.precision)

    def loss(self, batches: Sequence[Batch]) -> float:
        """Return the cross-entropy summed over all targets, in nats."""
        with self.autocast():
            return sum(self.packed(batch.to(self.device)).total.item() for batch in batches)


def _device_for(model: PreTrainedModel, precision: str) -> torch.device:
    """Choose CUDA or the CPU. An Apple GPU is never chosen, as it lacks operations that initialisers need."""
    device = default_device()
    # The weights with a byte each to work in, and two fp32 copies of the embeddings.
    needed = (5 if precision == "fp32" else 3) * model.num_parameters()
    needed += 8 * model.get_input_embeddings().weight.numel()
    return device if device.type == "cuda" and needed < memory_available(device) else torch.device("cpu")
