"""Real steps that are thrown away: to time a job, to fit it to `training.hours`, or to try its control."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from itertools import cycle, islice
from time import perf_counter

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch.distributed.tensor import DTensor

from adapt.console import format_size, log, progress
from adapt.errors import AdaptError
from adapt.model.hardware import Hardware
from adapt.recipe import Recipe
from adapt.run_folder import RunFolder
from adapt.training.allocator import keep_freed_memory
from adapt.training.checkpoints import steps_done
from adapt.training.forecast import check_memory, steps_left
from adapt.training.job import Job
from adapt.training.loop import StageTrainer, free_stage
from adapt.training.memory import explain_out_of_memory
from adapt.training.plan import Plan, PlannedStage
from adapt.training.stages import trained_parameters
from adapt.training.weights import starting_model

# They follow one that warms up and compiles. Few, since a step on a T4 can take a minute.
_TIMED_STEPS = 2
# The least and the most of `training.hours` that a plan takes. The rest is for saving, and for slow spells.
_PLANNED_TIME = 0.85, 0.95
_MOST_TRIES = 20
# Stages that differ in these alone take the same time for a step.
_FREE_OF_COST = {"tokens", "lr", "embedding_lr", "warmup", "weight_decay"}


def run_pilot(job: Job, accelerator: Accelerator) -> timedelta:
    """Time a few real steps of each stage and throw them away. Returns the time that is left to train."""
    done = steps_done(job.folder.checkpoints)
    left = (stage for stage in job.plan.stages if steps_left(stage, done))
    seconds = sum(_measure_pace(job, stage, accelerator).seconds_left(stage, done) for stage in left)
    return timedelta(seconds=round(seconds))


def share_that_fits(hours: float, recipe_for: Callable[[float], Recipe], accelerator: Accelerator) -> float:
    """Return the share of its budget that a run can train on in that time. Called on every rank.

    Time is not proportional to the budget: another one may have other stages and batches, which are timed
    in their turn.
    """
    paces: dict[object, _Pace] = {}

    def seconds_for(recipe: Recipe) -> float:
        plan, total = Plan.of(recipe.training), 0.0
        for stage in plan.stages:
            kind = (
                stage.settings.model_dump_json(exclude=_FREE_OF_COST),
                plan.sequence_length,
                plan.batch_size,
            )
            if kind not in paces:
                job = Job(recipe, RunFolder(recipe.folder))
                check_memory(job, stage, Hardware.of(accelerator))
                paces[kind] = _measure_pace(job, stage, accelerator)
            total += paces[kind].seconds_left(stage, 0)
        return total

    least, most = (3600 * hours * part for part in _PLANNED_TIME)
    share, tried = 1.0, {}
    for _ in range(_MOST_TRIES):
        tried[share] = seconds = seconds_for(recipe_for(share))
        if seconds <= most and (seconds >= least or share == 1):
            break
        share = min(1.0, share * (least + most) / 2 / seconds)
    if not (fitting := [share for share, seconds in tried.items() if seconds <= most]):
        raise AdaptError(
            f"No budget fits `training.hours: {hours:g}`: the least that was tried takes "
            f"{min(tried.values()) / 3600:.2g} hours here. Give more time, or take a smaller base."
        )
    share = max(fitting)
    log.info(
        "By the timed steps, %.3g%% of the budget takes %s (h:mm:ss), which fits `training.hours`.",
        100 * share,
        timedelta(seconds=round(tried[share])),
    )
    return share


def compare_with_control(job: Job, control: Job, accelerator: Accelerator) -> list[list[str]]:
    """Train the one stage of each, and return a table of how they do on the same held-out text."""
    control.held_out = job.held_out
    roles = [f"{role}, bits per byte" for role in job.held_out]
    return [
        ["", *roles, "seconds", "text trained on"],
        ["new tokens", *_try_out(job, accelerator)],
        ["method: keep", *_try_out(control, accelerator)],
    ]


def _try_out(job: Job, accelerator: Accelerator) -> list[str]:
    (stage,) = job.plan.stages
    with explain_out_of_memory(stage), keep_freed_memory(accelerator.device):
        trainer = _trainer_from_start(job, stage, accelerator)
        validation = trainer.open_validation()
        before = trainer.validate(validation, 0)
        began = perf_counter()
        for step in progress(stage.steps, desc="Trying out", disable=not accelerator.is_main_process):
            trainer.train_step(step)
        seconds = perf_counter() - began
        after = trainer.validate(validation, stage.steps.stop)
    text = trainer.data.bytes_before(job.plan.total_sequences("text"))
    del trainer, validation
    free_stage(accelerator)
    scores = (f"{before[key]:.3f} to {after[key]:.3f}" for key in before)
    return [*scores, f"{seconds:,.0f}", format_size(round(text or 0))]


def _trainer_from_start(job: Job, stage: PlannedStage, accelerator: Accelerator) -> StageTrainer:
    # It builds on no checkpoint, since the stages before it have yet to be trained.
    initial = starting_model(job.folder, job.plan, stage, (), Hardware.of(accelerator))
    return StageTrainer(job, stage, accelerator, initial)


@dataclass(frozen=True)
class _Pace:
    """The seconds that the parts of a stage take."""

    start: float
    """Loading the model, warming up and compiling."""
    step: float
    validation: float

    def seconds_left(self, stage: PlannedStage, done: int) -> float:
        steps = range(max(stage.steps.start, done), stage.steps.stop)
        validations = sum(stage.validates_after(step + 1) for step in steps)
        return self.start + len(steps) * self.step + validations * self.validation


def _measure_pace(job: Job, stage: PlannedStage, accelerator: Accelerator) -> _Pace:
    """Every rank gets the slowest one's pace, so that all decide alike."""
    log.info("Timing stage %d in batches of %s tokens", stage.number, f"{job.plan.batch_tokens:,}")
    with explain_out_of_memory(stage), keep_freed_memory(accelerator.device):
        began = perf_counter()
        trainer = _trainer_from_start(job, stage, accelerator)
        validating = _time_validation(trainer)
        first, *timed = islice(cycle(stage.steps), 1 + _TIMED_STEPS)
        trainer.train_step(first)
        warm = perf_counter()
        for step in timed:
            trainer.train_step(step)
        pace = warm - began, (perf_counter() - warm) / len(timed), validating
    _confirm_agreement(trainer)
    del trainer
    free_stage(accelerator)
    return _Pace(*map(max, zip(*gather_object([pace]), strict=True)))


def _time_validation(trainer: StageTrainer) -> float:
    """It also sets the objective as a stage's start does, since soft targets take time too."""
    validation = trainer.open_validation()
    began = perf_counter()
    losses = {name: validation.token_losses(name) for name in validation.batches}
    seconds = perf_counter() - began
    trainer.objective.update(validation.batches["target"], losses["target"])
    return seconds


@torch.no_grad()
def _confirm_agreement(trainer: StageTrainer) -> None:
    """Ranks that share their gradients and their corpus have the same weights and batches."""
    parameters = trained_parameters(trainer.packed).values()
    weights = [(p.full_tensor() if isinstance(p, DTensor) else p).sum().item() for p in parameters]
    targets = trainer.data.batch(range(trainer.job.plan.batch_size)).targets.sum().item()
    checksums = gather_object([(weights, targets)])
    if any(checksum != checksums[0] for checksum in checksums):
        raise AdaptError(
            "The ranks disagree after a few steps. Give every node the same run folder, on a shared file "
            "system, and the same versions of the libraries."
        )
