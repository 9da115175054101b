"""New rows fitted to the corpus's counts, on the best device at hand, and judged on held-out text."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from transformers import PreTrainedModel

from adapt.embeddings.rows import token_matrices
from adapt.modeling.attention import choose_attention
from adapt.modeling.hardware import autocast, cast_weights, choose_precision, default_device, memory_available
from adapt.modeling.ngrams import Ngrams
from adapt.modeling.packed import Batch, PackedModel
from adapt.modeling.scoring import scoring_batches
from adapt.tokenizer import TextTokenizer

ROW_LENGTH = 32
_WRITTEN_ROWS = 64
_SCORING_LENGTH = 256

Method = Callable[[PackedModel, Tensor, Ngrams, Sequence[Batch], Sequence[Batch], torch.autocast], None]
"""Changes a model, given its new ids, the counts, target text and other text."""


@dataclass(frozen=True)
class Sample:
    """The text that fitting reads, in rows of ROW_LENGTH."""

    bigrams: Ngrams
    target: Sequence[Batch]
    other: Sequence[Batch]
    """Replay text. With none, the model writes some."""
    held_out: Sequence[str]
    vocabulary: TextTokenizer

    def held_out_batches(self, vocabulary: TextTokenizer) -> list[Batch]:
        return scoring_batches(vocabulary, self.held_out, _SCORING_LENGTH, _SCORING_LENGTH)

    @cached_property
    def counts_loss(self) -> float:
        """Of the held-out text, in nats."""
        return -self.bigrams.chances(self.held_out_batches(self.vocabulary)).log().sum().item()


class Draft:
    """A copy of a model to score or to change. The model itself changes only on `commit`."""

    def __init__(self, model: PreTrainedModel, new_ids: Sequence[int] = ()) -> None:
        self.model, self.new_ids, self.device = model, list(new_ids), default_device()
        if 3 * model.num_parameters() > memory_available(self.device):
            self.device = torch.device("cpu")
        self.precision = choose_precision("auto", self.device)
        self.packed = PackedModel(copy.deepcopy(model), new_ids)
        cast_weights(self.packed.parameters(), self.precision)
        self.packed.requires_grad_(False).to(self.device)
        choose_attention(self.packed.body, self.device, self.precision, _SCORING_LENGTH)

    def loss(self, batches: Sequence[Batch]) -> float:
        with autocast(self.device, self.precision):
            return sum(self.packed(*batch.to(self.device))[0].item() for batch in batches)

    def fit(self, method: Method, sample: Sample, other: Sequence[Batch]) -> None:
        rows = self.packed.matrices[-1].blocks[-1]
        rows.data = rows.data.float()
        new_ids, bigrams = torch.tensor(self.new_ids, device=self.device), sample.bigrams.to(self.device)
        method(self.packed, new_ids, bigrams, sample.target, other, autocast(self.device, self.precision))

    @torch.no_grad()
    def commit(self, *modules: str) -> None:
        """Hand over the new rows and the named modules. The rest has been rounded, and stays behind."""
        fitted = self.packed.cpu().restore()
        for matrix, fit in zip(token_matrices(self.model), token_matrices(fitted), strict=True):
            matrix[self.new_ids] = fit[self.new_ids].to(matrix.dtype)
        for name in modules:
            state = fitted.base_model.get_submodule(name).state_dict()
            self.model.base_model.get_submodule(name).load_state_dict(state)


def written_by(model: PreTrainedModel, new_ids: list[int], start_id: int) -> list[Batch]:
    """Text of the kind that the base knows."""
    writer = Draft(model)
    network = writer.packed.restore()
    starts = torch.full((_WRITTEN_ROWS, 1), start_id, device=writer.device)
    with autocast(writer.device, writer.precision):
        ids = network.generate(
            starts,
            attention_mask=torch.ones_like(starts),
            do_sample=True,
            max_new_tokens=ROW_LENGTH,
            min_new_tokens=ROW_LENGTH,
            suppress_tokens=new_ids,
            pad_token_id=start_id,
        )
    positions = torch.arange(ROW_LENGTH).repeat(8, 1)
    return [Batch(rows[:, :-1], positions, rows[:, 1:]) for rows in ids.split(8)]
