"""Models side by side: the figures of `report.json` and of `adapt evaluate`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np

from adapt.evaluation.answering import answer
from adapt.evaluation.cache import remembered
from adapt.evaluation.generation import measure_generation
from adapt.evaluation.likelihood import bits_and_bytes
from adapt.evaluation.models import LoadedModel, Setting
from adapt.evaluation.report import FORMAT, compare_tokenizers
from adapt.evaluation.tasks import Exam
from adapt.evaluation.uncertainty import Tally, change, interval, quotient
from adapt.files import Json


@dataclass(frozen=True)
class Contender:
    folder: Path
    window: int
    """How many tokens of a document it reads at a time."""
    cache: Path | None = None
    """A folder for the scores of this very model, if they will be wanted again."""


@dataclass(frozen=True)
class Trial:
    texts: Mapping[str, Sequence[str]]
    """Named sets of documents. The models continue those of the first."""
    exams: Sequence[Exam]
    samples: int


def compare_models(contenders: Mapping[str, Contender], trial: Trial, setting: Setting) -> Json:
    """`sets`, `tasks` and `generation`. Each model after the first has its change from the first."""
    found = {side: _examine(side, contender, trial, setting) for side, contender in contenders.items()}
    sets = compare_tokenizers({side: each.folder for side, each in contenders.items()}, trial.texts)
    for name, sides in sets.items():
        tallies = {
            side: Tally(np.array(found[side]["sets"][name]), quotient, lower_is_better=True) for side in sides
        }
        for side, figures in _with_uncertainty(tallies, setting.seed).items():
            sides[side]["bits_per_byte"] = figures.pop("score")
            sides[side] |= {f"bits_per_byte_{key}": value for key, value in figures.items()}
    tasks = {
        exam.name: _grade(exam, {side: found[side]["tasks"][exam.name] for side in found}, setting.seed)
        for exam in trial.exams
    }
    generation = {side: each["generation"] for side, each in found.items() if "generation" in each}
    return {"sets": sets} | {
        key: part for key, part in (("tasks", tasks), ("generation", generation)) if part
    }


def _examine(side: str, contender: Contender, trial: Trial, setting: Setting) -> Json:
    """All that needs the model, which is then dropped to make room for the next."""
    model, window = LoadedModel.load(contender.folder, setting), contender.window
    found: Json = {"sets": {}, "tasks": {}}
    conditions = [FORMAT, setting.device.type, setting.precision]
    for name, documents in trial.texts.items():
        score = partial(bits_and_bytes, model, documents, window, f"Scoring {side} on {name}")
        found["sets"][name] = remembered(contender.cache, [conditions, window, documents], score)
    for exam in trial.exams:
        sit = partial(answer, model, exam, f"Testing {side} on {exam.name}")
        found["tasks"][exam.name] = remembered(contender.cache, [conditions, asdict(exam)], sit)
    if trial.texts and trial.samples:
        # Never remembered: speeds compare only when they are taken on one machine at one time.
        found["generation"] = measure_generation(model, next(iter(trial.texts.values())), trial.samples)
    return found


def _grade(exam: Exam, papers: Mapping[str, Json], seed: int) -> Json:
    from adapt.evaluation.metrics import baselines, mark  # `evaluate` takes seconds to import.

    common = {**baselines(exam), "examples": len(exam.examples)}
    guessing = max(common["chance"], common["majority"] or 0)
    tallies = {side: mark(exam, paper["answers"]) for side, paper in papers.items()}
    return {
        side: {
            **common,
            **figures,
            "above_chance": figures["interval"] is not None and figures["interval"][0] > guessing,
            "truncated": papers[side]["truncated"],
        }
        for side, figures in _with_uncertainty(tallies, seed).items()
    }


def _with_uncertainty(tallies: Mapping[str, Tally], seed: int) -> Json:
    first, *others = tallies
    figures: Json = {
        side: {"score": each.score, "interval": interval(each, seed)} for side, each in tallies.items()
    }
    for side in others:
        figures[side]["change"] = change(tallies[first], tallies[side], seed)
    return figures
