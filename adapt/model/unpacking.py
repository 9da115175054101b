"""Packed batches for a model that no attention mask can keep from reading across documents.

A convolution or a recurrence carries its state along the whole sequence, so each document gets a sequence of
its own. Those are padded on the right, where a causal model cannot see.
"""

import inspect
from collections.abc import Callable

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional
from transformers import PreTrainedModel

from adapt.model.hardware import send

_HOST = torch.device("cpu")
MAX_PADDING = 0.25
"""The limit on padding, as a share of the real tokens. Very different lengths go in separate passes."""


def needs_unpacking(backbone: PreTrainedModel) -> bool:
    """Check for a hybrid model, or for one such as BLOOM that takes no position ids to mark documents."""
    convolves = any(isinstance(module, nn.Conv1d) for module in backbone.modules())
    return convolves or "position_ids" not in inspect.signature(backbone.forward).parameters


def document_boundaries(position_ids: Tensor) -> Tensor:
    """Return each document's start in the flattened batch, and then the batch's end."""
    is_start = position_ids == 0
    is_start[:, 0] = True
    return functional.pad(is_start.flatten(), (0, 1), value=True).nonzero()[:, 0]


def run_unpacked(
    run: Callable[[Tensor], Tensor], position_ids: Tensor, *, device: torch.device = _HOST, in_lockstep: bool
) -> Tensor:
    """Run the documents apart, and return each token's output, in the order of the flattened batch.

    `position_ids` are on the host. `run` is given places in that order, as (documents, length) on `device`.
    FSDP's ranks gather the weights together in every pass, so they go `in_lockstep`.
    """
    boundaries = document_boundaries(position_ids)
    lengths, order = boundaries.diff().sort(descending=True, stable=True)
    sizes = _group_sizes(lengths.tolist())
    groups = list(zip(boundaries[order].split(sizes), lengths.split(sizes), strict=True))
    if in_lockstep:
        passes = torch.tensor(len(groups), device=device)
        distributed.all_reduce(passes, distributed.ReduceOp.MAX)
        empty = torch.zeros(1, dtype=torch.long)
        groups += [(empty, empty)] * (int(passes) - len(groups))

    outputs, places = [], []
    for group_starts, group_lengths in groups:
        offsets = torch.arange(max(1, int(group_lengths[0])))
        is_real = offsets < group_lengths[:, None]
        padded = (group_starts[:, None] + offsets) * is_real
        real = is_real.flatten().nonzero()[:, 0]
        outputs.append(run(send(padded, device)).flatten(0, 1)[send(real, device)])
        places.append(padded[is_real])
    return torch.cat(outputs)[send(torch.cat(places).argsort(), device)]


def _group_sizes(descending: list[int]) -> list[int]:
    """Split the lengths into groups, each as large as the limit on padding allows."""
    sizes: list[int] = []
    longest = tokens = 0
    for length in descending:
        if sizes and (sizes[-1] + 1) * longest <= (1 + MAX_PADDING) * (tokens + length):
            sizes[-1] += 1
            tokens += length
        else:
            sizes.append(1)
            longest = tokens = length
    return sizes
