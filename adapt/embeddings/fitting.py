"""Calibration applied to a model, on the best device at hand, and judged on held-out text."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from transformers import PreTrainedModel

from adapt.embeddings.calibration import calibrate
from adapt.modeling.attention import choose_attention
from adapt.modeling.bigrams import Bigrams
from adapt.modeling.hardware import autocast, cast_weights, choose_precision, default_device, memory_available
from adapt.modeling.packed import Batch, PackedModel

ROW_LENGTH = 32
_WRITTEN_ROWS = 64


@dataclass(frozen=True)
class Sample:
    """The text that calibration reads, in rows of ROW_LENGTH."""

    bigrams: Bigrams
    target: Sequence[Batch]
    other: Sequence[Batch]
    """Replay text. With none, the model writes some."""
    held_out: Sequence[Batch]
    start_id: int


@torch.no_grad()
def fit_new_rows(
    model: PreTrainedModel, new_ids: list[int], sample: Sample, seed: int, *, only_if_better: bool
) -> bool:
    """Returns whether the rows were changed. A base that knows the language may do better without."""
    device = default_device()
    if 3 * model.num_parameters() > memory_available(device):
        device = torch.device("cpu")
    precision, working = choose_precision("auto", device), copy.deepcopy(model).eval()
    cast_weights(working.parameters(), precision)
    with (forward := autocast(device, precision)):
        other = sample.other or _written_by(working.to(device), new_ids, sample.start_id, seed)
    packed = PackedModel(working.cpu(), new_ids).to(device)
    choose_attention(packed.body, device, precision, ROW_LENGTH)
    rows = packed.matrices[-1].blocks[-1]
    rows.data = rows.data.float()

    def held_out_loss() -> float:
        with forward:
            return sum(packed(*batch.to(device))[0].item() for batch in sample.held_out)

    before = held_out_loss() if only_if_better else torch.inf
    calibrate(
        packed, torch.tensor(new_ids, device=device), sample.bigrams.to(device), sample.target, other, forward
    )
    if not held_out_loss() < before:
        return False
    heads = model.get_output_embeddings(), packed.cpu().restore().get_output_embeddings()
    for matrix, fit in zip(*(head.parameters() for head in heads), strict=True):
        matrix[new_ids] = fit[new_ids].to(matrix.dtype)
    return True


def _written_by(model: PreTrainedModel, new_ids: list[int], start_id: int, seed: int) -> list[Batch]:
    """Text of the kind that the base knows."""
    torch.manual_seed(seed)
    starts = torch.full((_WRITTEN_ROWS, 1), start_id, device=model.device)
    ids = model.generate(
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
