"""Changing a model's weights one at a time, so that this needs no more memory than the weights themselves."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from adapt.console import format_size
from adapt.errors import AdaptError
from adapt.model.hardware import Hardware

Change = tuple[nn.Parameter, Callable[[Tensor], object]]
"""A weight, and what to do to an fp32 copy of it, in place."""


@torch.no_grad()
def apply_changes(changes: Iterable[Change], dtype: torch.dtype) -> None:
    """Make each weight's changes in their order, and round it to `dtype` once, after the last."""
    edits = defaultdict(list)
    for parameter, edit in changes:
        edits[parameter].append(edit)
    size = sum(parameter.numel() for parameter in edits) * dtype.itemsize
    fits = size < room_for_changes()
    for parameter in edits:
        weight = parameter.to(torch.float32, copy=True)
        for edit in edits[parameter]:
            edit(weight)
        if not fits:
            parameter.data = _on_disk(weight.to(dtype), size)
        elif parameter.dtype == dtype:
            parameter.copy_(weight)  # Its pages take the place of the file's.
        else:
            parameter.data = weight.to(dtype)


def room_for_changes() -> int:
    """Return how many bytes of changed weights a rank may keep in main memory before it uses the disk."""
    return Hardware(torch.device("cpu"), "fp32", ranks=1, sharded=False).memory // 2


def _on_disk(weight: Tensor, total: int) -> Tensor:
    """Return the same values, mapped from a file. The file is unlinked, so a killed run leaves nothing."""
    try:
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            path = Path(folder, "weight.safetensors")
            save_file({"weight": weight.contiguous()}, path)
            return load_file(path)["weight"]
    except (OSError, SafetensorError) as error:
        raise AdaptError(
            f"The trained weights take {format_size(total)}, which fit neither in main memory nor in "
            f"{gettempdir()} ({error}). Free some space, or set TMPDIR to a larger disk."
        ) from error
