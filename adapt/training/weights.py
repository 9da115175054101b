"""The model as it stood at a checkpoint."""

from pathlib import Path

from transformers import AutoConfig, PreTrainedModel

from adapt.embeddings import read_new_ids
from adapt.modeling.storage import load_model, save_model
from adapt.training.checkpoints import load_checkpoint
from adapt.training.plan import Plan
from adapt.training.stages import close_stage, open_stage


def model_at(step: int, plan: Plan, initial: Path, checkpoints: Path) -> PreTrainedModel:
    """Apply to the initial model each stage that had begun by then."""
    model, new_ids = load_model(initial), read_new_ids(initial)
    for stage in plan.stages:
        if stage.steps.start < step:
            packed = open_stage(model, new_ids, stage, seed=0)
            load_checkpoint(checkpoints, min(step, stage.steps.stop), packed)
            model = close_stage(packed, stage)
    return model


def export(step: int, plan: Plan, initial: Path, checkpoints: Path, folder: Path) -> None:
    """Write a plain model, in the number type that the base came in."""
    dtype = AutoConfig.from_pretrained(initial).dtype
    save_model(model_at(step, plan, initial, checkpoints).to(dtype), initial, folder)
