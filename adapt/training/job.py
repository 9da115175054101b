"""Everything that a training job is given."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from transformers import AutoConfig

from adapt.embeddings import read_new_ids
from adapt.recipe.training import Training
from adapt.training.batches import Mixture
from adapt.training.fitting import Fit, Machine, fit_stage
from adapt.training.plan import Plan, PlannedStage


@dataclass(frozen=True)
class Job:
    settings: Training
    """As resolved, with every blank filled."""
    mixture: Mixture
    initial: Path
    checkpoints: Path
    metrics: Path
    held_out: dict[str, list[str]]
    """The texts to watch, by the names `target` and `replay`."""

    @cached_property
    def plan(self) -> Plan:
        return Plan.of(self.settings)

    @cached_property
    def new_ids(self) -> list[int]:
        return read_new_ids(self.initial)

    def fit(self, stage: PlannedStage, machine: Machine) -> Fit:
        config = AutoConfig.from_pretrained(self.initial)
        return fit_stage(config, len(self.new_ids), stage, self.plan, self.settings, machine)
