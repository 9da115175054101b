"""The plan of a job in figures: tokens, passes, memory and disk."""

import shutil

from accelerate import Accelerator

from adapt.console import format_size, log, print_table
from adapt.errors import AdaptError
from adapt.pipeline.folder import RunFolder
from adapt.pipeline.job import describe_job
from adapt.training.checkpoint_list import latest_checkpoint
from adapt.training.fitting import Fit, Machine, memory_remedies
from adapt.training.job import Job
from adapt.training.plan import PlannedStage

_ESTIMATE_ERROR = 1.25


def print_plan(job: Job, accelerator: Accelerator, folder: RunFolder) -> None:
    machine = Machine.of(accelerator)
    fits = [job.fit(stage, machine) for stage in job.plan.stages]
    print(describe_job(job, accelerator), end="\n\n")
    seen = job.mixture.tokens_before(job.plan.rows_of("text"))
    print_table(
        ("source", "tokens", "trained on", "passes"),
        (
            (s.name, f"{len(s.tokens):,}", f"{seen[s.name]:,}", f"{seen[s.name] / len(s.tokens):.2f}")
            for s in job.mixture.streams
        ),
    )
    print()
    print_table(
        ("stage", "trained parameters", "micro-batch", "memory saving", "memory per device"),
        (
            (
                f"{stage.number} {stage.settings.train}",
                f"{fit.footprint.trained:,}",
                str(fit.micro_batch),
                "low_memory" if fit.low_memory else "activation_checkpointing" if fit.recompute else "none",
                format_size(fit.memory),
            )
            for stage, fit in zip(job.plan.stages, fits, strict=True)
        ),
    )
    disk, free = _disk_needed(job, fits), shutil.disk_usage(folder.root).free
    print(
        f"\nMemory: {format_size(machine.memory)} free per device. Disk: {format_size(disk)} needed, "
        f"{format_size(free)} free."
    )


def check_resources(job: Job, accelerator: Accelerator) -> None:
    """Speak up now of a later stage that will not fit, not once the earlier ones have been paid for."""
    machine, latest = Machine.of(accelerator), latest_checkpoint(job.checkpoints)
    fits = [job.fit(stage, machine) for stage in job.plan.stages]
    for stage, fit in zip(job.plan.stages, fits, strict=True):
        if fit.memory > machine.memory and not (latest and latest.step >= stage.steps.stop):
            sizes = (
                f"about {format_size(fit.memory)} on each device, and {format_size(machine.memory)} are free"
            )
            message = f"Stage {stage.number} needs {sizes}. {memory_remedies(stage)}"
            if fit.memory > machine.memory * _ESTIMATE_ERROR:
                raise AdaptError(message)
            log.warning("%s", message)
    if not latest and _disk_needed(job, fits) > shutil.disk_usage(job.initial).free:
        log.warning("The disk is too small. Lower `training.keep_checkpoints`, or choose another `output`.")


def _disk_needed(job: Job, fits: list[Fit]) -> int:
    """Each stage's end, the kept checkpoints with the best and one being written, and the result."""
    every, keep = job.settings.checkpoint_every, job.settings.keep_checkpoints

    def saves(stage: PlannedStage) -> int:
        return sum(done % every == 0 or stage.is_watched(done) for done in stage.steps[1:])

    ends = sum(4 * fit.footprint.trained for fit in fits)
    within = max(
        12 * fit.footprint.trained * min(keep + 2, saves(stage))
        for stage, fit in zip(job.plan.stages, fits, strict=True)
    )
    return ends + within + sum(path.stat().st_size for path in job.initial.iterdir())
