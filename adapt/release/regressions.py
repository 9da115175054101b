"""Whether a result is too much worse than its base to be uploaded unasked, by the verdicts of its report."""

import re
from collections.abc import Iterator

from adapt.evaluation.summary import WORSE, set_title, understanding_title
from adapt.files import Json
from adapt.recipe import Recipe

# A small loss in the old language is the usual price of a new one. The figure is a judgement.
_TOLERATED_LOSS = 0.10


def regressions(recipe: Recipe, report: Json) -> list[str]:
    """Each measure that is worse in the new language, or over 10% worse in the old, with its figures."""
    return [*_text_regressions(report), *_score_regressions(recipe, report)]


def _text_regressions(report: Json) -> Iterator[str]:
    for name, sides in report["sets"].items():
        change = sides["result"].get("bits_per_byte_change")
        if not change:
            continue
        before, after = sides["base"]["bits_per_byte"], sides["result"]["bits_per_byte"]
        loss = after / before - 1
        # A large loss counts even on text that is too short for a verdict.
        if loss > _TOLERATED_LOSS or (change["verdict"] == WORSE and _is_in_new_language(report, name)):
            yield f"{set_title(name)} text: {after:.3f} bits per byte against {before:.3f} ({loss:+.1%})"


def _is_in_new_language(report: Json, name: str) -> bool:
    """A set of `data.eval` names no language, so it counts if it is in the target text's script."""
    role, _, key = name.partition("/")
    if role != "eval":
        return role == "target"
    shares = report["corpus"]["eval"][key]["read"]["scripts"]
    return max(shares, key=shares.get, default=None) in report["corpus"]["expected_scripts"]


def _score_regressions(recipe: Recipe, report: Json) -> Iterator[str]:
    for title, sides, tolerated_loss in _scores(recipe, report):
        result = sides["result"]
        if (result.get("change") or {}).get("verdict") != WORSE:
            continue
        after = result["score"]
        before = after - result["change"]["difference"]
        if after < before * (1 - tolerated_loss):
            style = ".1%" if result.get("metric", "accuracy") == "accuracy" else ".3g"
            yield f"{title}: {after:{style}} against {before:{style}}"


def _scores(recipe: Recipe, report: Json) -> Iterator[tuple[str, Json, float]]:
    """Each score's title, its sides, and the share of it that may be lost. Higher is better in all."""
    for name, sides in report.get("understanding", {}).items():
        yield understanding_title(report, name), sides, 0
    # A task counts as one in the new language, unless its data has a name such as eng_Latn.
    pivot = re.compile(rf"(^|/){recipe.data.pivot}_[A-Z][a-z]{{3}}(/[^/]+|\.\w+)?$")
    tasks = recipe.evaluation.tasks
    in_pivot = {task.name for task in tasks if pivot.search(task.data.config or str(task.data.path))}
    for name, sides in report.get("tasks", {}).items():
        if not name.endswith("/raw"):  # The same task, without its correction for the model's bias.
            yield f"the task {name}", sides, _TOLERATED_LOSS if name in in_pivot else 0
    if sides := report.get("assistant", {}).get("scores", {}).get("instructions"):
        yield "English instructions followed", sides, _TOLERATED_LOSS
