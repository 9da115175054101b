"""Cutting a run's budget so that training fits into `training.hours`, by timing real steps."""

from datetime import timedelta
from functools import partial

from accelerate import Accelerator

from adapt.console import log
from adapt.errors import AdaptError
from adapt.model.hardware import Hardware
from adapt.runs.ranks import lead
from adapt.runs.resume import Run
from adapt.training.forecast import check_memory
from adapt.training.job import Job
from adapt.training.pilot import Pace, measure_pace
from adapt.training.plan import Plan
from adapt.training.planning import resolved_recipe, with_plan

# A plan takes between these shares of `training.hours`. The rest is for saving and for slowdowns.
_PLANNED_TIME = 0.85, 0.95
_MAX_TRIES = 20
# Stages that differ only in these keys take the same time for a step.
_KEYS_WITHOUT_COST = {"tokens", "lr", "embedding_lr", "warmup", "weight_decay"}


def needs_timing(run: Run) -> bool:
    return bool(run.record and run.record.asked.hours) and not (run.begun or run.previous)


def fit_to_hours(run: Run, accelerator: Accelerator) -> Run:
    """Return the run with a plan that fits `training.hours`. Every rank calls this."""
    if not needs_timing(run):
        return run
    return lead(partial(with_plan, run, _share_that_fits(run, accelerator)))


def _share_that_fits(run: Run, accelerator: Accelerator) -> float:
    """Search for the share of the budget that fits.

    Time is not proportional to the budget, because a smaller budget may get other stages and batches.
    """
    assert run.record and run.record.asked.hours
    hours = run.record.asked.hours
    least, most = (3600 * hours * part for part in _PLANNED_TIME)
    paces: dict[object, Pace] = {}
    share, tried = 1.0, {}
    for _ in range(_MAX_TRIES):
        tried[share] = seconds = _seconds_for(run, share, paces, accelerator)
        if seconds <= most and (seconds >= least or share == 1):
            break
        share = min(1.0, share * (least + most) / 2 / seconds)

    fitting = [share for share, seconds in tried.items() if seconds <= most]
    if not fitting:
        raise AdaptError(
            f"No budget fits `training.hours: {hours:g}`. The smallest one that was tried takes "
            f"{min(tried.values()) / 3600:.2g} hours on this machine. Allow more time, or use a smaller base."
        )
    share = max(fitting)
    log.info(
        "At the measured speed, %.3g%% of the budget takes %s (h:mm:ss), which fits `training.hours`.",
        100 * share,
        timedelta(seconds=round(tried[share])),
    )
    return share


def _seconds_for(run: Run, share: float, paces: dict[object, Pace], accelerator: Accelerator) -> float:
    """Estimate the time for that share of the budget. A kind of stage that is not in `paces` is timed."""
    recipe = resolved_recipe(run, share)
    plan, total = Plan.of(recipe.training), 0.0
    for stage in plan.stages:
        kind = (
            stage.settings.model_dump_json(exclude=_KEYS_WITHOUT_COST),
            plan.sequence_length,
            plan.batch_size,
        )
        if kind not in paces:
            job = Job(recipe, run.folder)
            check_memory(job, stage, Hardware.of(accelerator))
            paces[kind] = measure_pace(job, stage, accelerator)
        total += paces[kind].seconds_left(stage, 0)
    return total
