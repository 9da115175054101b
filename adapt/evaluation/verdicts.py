"""What a run's figures warn of, in plain words."""

from collections.abc import Iterator

from adapt.evaluation.report import set_title, task_change, text_change
from adapt.evaluation.uncertainty import BETTER, NOISE, TOO_FEW, WORSE
from adapt.files import Json

_TOLERATED_FORGETTING = 0.05
_USABLE_SHARE = 0.5
_REMEDIES = {
    "target": "It needs more text, more training or fewer new tokens.",
    "replay": "Raise `data.replay_share` or lower the learning rate.",
}


def verdicts(report: Json) -> list[str]:
    return [
        *(found for name, sides in report["sets"].items() for found in _of_text(name, sides)),
        *(found for name, sides in report.get("tasks", {}).items() for found in _of_task(name, sides)),
        *_of_generation(report.get("generation", {}).get("result")),
    ]


def _of_text(name: str, sides: Json) -> Iterator[str]:
    if not (change := sides["result"].get("bits_per_byte_change")):
        return
    share, verdict = change["difference"] / sides["base"]["bits_per_byte"], change["verdict"]
    # Replay text is there to stay as it was, so only a large loss on it is news.
    if verdict == BETTER or (name == "replay" and share <= _TOLERATED_FORGETTING):
        return
    text = f"{set_title(name)} text" if name in _REMEDIES else f"the set {set_title(name)}"
    needs = f"needs {abs(share):.1%} {'more' if share > 0 else 'fewer'} bits per byte than its base on {text}"
    finding = {
        WORSE: f"The result is worse: it {needs}.",
        NOISE: f"The result {needs}, which is within noise: {text_change(sides, 'result')[0]}.",
        TOO_FEW: f"The result {needs}, but that text is too short to tell this from noise.",
    }[verdict]
    yield f"{finding} {_REMEDIES[name]}" if share > 0 and name in _REMEDIES else finding


def _of_task(name: str, sides: Json) -> Iterator[str]:
    result = sides["result"]
    difference, verdict = task_change(result)
    findings = {
        WORSE: f"The result is worse than its base on the task {name}: {difference}.",
        NOISE: f"On the task {name}, the difference from the base is within noise: {difference}.",
    }
    if verdict in findings:
        yield findings[verdict]
    if result["interval"] is None:
        yield f"The task {name} has too few examples to tell any score from noise."
    elif not result["above_chance"]:
        yield f"On the task {name}, the result is not clearly above chance."
    for side, figures in sides.items():
        if figures["truncated"]:
            yield (
                f"On the task {name}, {figures['truncated']:,} of {figures['examples']:,} examples were cut "
                f"to fit the {side}'s context. Shorten the `prompt`, or give fewer `shots`."
            )


def _of_generation(figures: Json | None) -> Iterator[str]:
    for measure, fault in (("in_script", "do not stay in the script"), ("valid_utf8", "are not valid UTF-8")):
        if figures and figures[measure] < _USABLE_SHARE:
            yield f"{1 - figures[measure]:.0%} of the result's continuations {fault}. It needs more training."
