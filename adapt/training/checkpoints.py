"""Checkpoints: the parameters that the current stage trains, with their optimiser state.

The rest of the model follows from `initial` and from the checkpoints that ended earlier stages, so a
`new_rows` checkpoint is small. Each rank writes its own shards, and any number of ranks can read them.
"""

import shutil
import warnings
from dataclasses import asdict
from pathlib import Path

import torch
from accelerate import PartialState
from torch import nn
from torch.distributed import checkpoint as sharded

from adapt.errors import AdaptError
from adapt.files import draft_of, promote, write_json
from adapt.training.checkpoint_list import STATE_FILE, Checkpoint, checkpoint_path
from adapt.training.optimizer import optimizer_state
from adapt.training.stages import trained_parameters

warnings.filterwarnings("ignore", "torch.distributed is disabled", module="torch.distributed.checkpoint")


def save_checkpoint(
    folder: Path, checkpoint: Checkpoint, model: nn.Module, optimizer: torch.optim.Optimizer
) -> None:
    """Called on every rank. The checkpoint has its name only once all of it is on the disk."""
    ranks, draft = PartialState(), draft_of(checkpoint_path(folder, checkpoint.step))
    try:
        # The next stage starts with an optimiser of its own.
        sharded.save(_tensors(model, None if checkpoint.ends_stage else optimizer), checkpoint_id=draft)
        if ranks.is_main_process:
            write_json(draft / STATE_FILE, asdict(checkpoint))
            promote(draft, checkpoint_path(folder, checkpoint.step))
    except (OSError, sharded.CheckpointException) as error:
        shutil.rmtree(draft, ignore_errors=True)
        raise AdaptError(
            f"Cannot write the checkpoint of step {checkpoint.step} ({_cause(error)}). Earlier ones are "
            f"whole: make room in {folder}, and the same command resumes."
        ) from error


def load_checkpoint(
    folder: Path, step: int, model: nn.Module, optimizer: torch.optim.Optimizer | None = None
) -> None:
    """Fill the trained parameters, and the optimiser if given, in place. Each rank reads by itself."""
    try:
        sharded.load(_tensors(model, optimizer), checkpoint_id=checkpoint_path(folder, step), no_dist=True)
    except sharded.CheckpointException as error:
        raise AdaptError(
            f"Cannot read {checkpoint_path(folder, step)} ({_cause(error)}). Restore it from a copy, or "
            "remove it "
            "and the checkpoints after it to resume from an earlier one."
        ) from error


def sweep_checkpoints(folder: Path) -> None:
    """Remove what a killed job left half written."""
    for leftover in folder.glob(".step-*"):
        shutil.rmtree(leftover)


def _tensors(model: nn.Module, optimizer: torch.optim.Optimizer | None) -> dict[str, torch.Tensor]:
    tensors = {}
    for name, parameter in trained_parameters(model).items():
        tensors[name] = parameter.detach()
        if optimizer is not None:
            state = optimizer_state(optimizer, parameter)
            tensors |= {f"{name}:{key}": value for key, value in state.items()}
    return tensors


def _cause(error: BaseException) -> str:
    if isinstance(error, sharded.CheckpointException):
        error = next(iter(error.failures.values()))[0]
    # torch's writer reports a failed write as a fault in its own bookkeeping.
    if isinstance(error.__context__, OSError):
        error = error.__context__
    return getattr(error, "strerror", None) or str(error).partition("\n")[0]
