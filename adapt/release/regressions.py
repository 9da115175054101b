"""The check before an upload: where a result is clearly worse than its base, or than the version before."""

import re
from collections.abc import Iterator

from adapt.evaluation.summary import (
    is_chrf,
    text_title,
    understanding_title,
)
from adapt.evaluation.verdicts import (
    WORSE,
    assistant_scores,
    main_tasks,
    main_understanding,
    text_loss,
    text_verdict,
    verdict_of,
)
from adapt.files import Json
from adapt.recipe import Recipe

# A small loss in the old language is the usual price of a new one. The limit is not measured.
_TOLERATED_LOSS = 0.10


def regressions(recipe: Recipe, report: Json) -> list[str]:
    """Describe each measure that is worse in the new language, or over 10% worse in the old one."""
    found = [*_text_regressions(report), *_score_regressions(recipe, report)]
    if "previous" in report:
        heading = f"beside version {report['version'] - 1}"
        found += (f"{heading}, {each}" for each in regressions(recipe, _with_previous_as_base(report)))
    return found


def _with_previous_as_base(report: Json) -> Json:
    """Return the comparison with the version before, in the form of a first version's report."""
    previous = report["previous"]
    sets = {
        name: {"base": each["previous"], "result": each["result"]} for name, each in previous["sets"].items()
    }
    return {key: report.get(key) for key in ("language", "pivot", "corpus")} | previous | {"sets": sets}


def _text_regressions(report: Json) -> Iterator[str]:
    for name, sides in report["sets"].items():
        verdict = text_verdict(sides)
        if not verdict:
            continue
        loss = text_loss(sides)
        # A large loss counts even on text that is too short for a verdict.
        if loss > _TOLERATED_LOSS or (verdict == WORSE and _is_in_new_language(report, name)):
            before, after = sides["base"]["bits_per_byte"], sides["result"]["bits_per_byte"]
            yield f"{text_title(name)}: {after:.3f} bits per byte against {before:.3f} ({loss:+.1%})"


def _is_in_new_language(report: Json, name: str) -> bool:
    """A set of `data.eval` has no language, so it counts if it is in the target text's script."""
    role, _, key = name.partition("/")
    if role != "eval":
        return role == "target"
    shares = report["corpus"]["eval"][key]["read"]["scripts"]
    return max(shares, key=shares.get, default=None) in report["corpus"]["expected_scripts"]


def _score_regressions(recipe: Recipe, report: Json) -> Iterator[str]:
    for title, sides, tolerated_loss in _scores(recipe, report):
        result = sides["result"]
        if verdict_of(result) != WORSE:
            continue
        after = result["score"]
        before = after - result["change"]["difference"]
        if after < before * (1 - tolerated_loss):
            style = ".3g" if is_chrf(result.get("metric", "")) else ".1%"
            yield f"{title}: {after:{style}} against {before:{style}}"


def _scores(recipe: Recipe, report: Json) -> Iterator[tuple[str, Json, float]]:
    """Yield each score's title, its sides, and the share of it that may be lost. Higher is better."""
    for name, sides in main_understanding(report).items():
        yield understanding_title(report, name), sides, 0
    # A task counts as one in the new language, unless its data has a name such as eng_Latn.
    pivot = re.compile(rf"(^|/){recipe.data.pivot}_[A-Z][a-z]{{3}}(/[^/]+|\.\w+)?$")
    tasks = recipe.evaluation.tasks
    in_pivot = {task.name for task in tasks if pivot.search(task.data.config or str(task.data.path))}
    # A task's other entries do not count: its raw score, and the control that is asked without the passage.
    for name in main_tasks(report):
        for entry in (name, f"{name}/exact"):
            if sides := report["tasks"].get(entry):
                yield f"the task {entry}", sides, _TOLERATED_LOSS if name in in_pivot else 0
    if sides := assistant_scores(report).get("instructions"):
        yield "English instructions followed", sides, _TOLERATED_LOSS
