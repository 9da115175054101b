"""The report's warnings: where a result is worse than its base, or not clearly better, and what would help.

A warning's first sentence is the finding, which the model card shows too. The rest is for the trainer.
"""

from collections.abc import Iterator, Mapping

from adapt.evaluation.summary import (
    BETTER,
    NOISE,
    TOLERATED_FORGETTING,
    USABLE_SHARE,
    WORSE,
    cannot_answer,
    change_cells,
    ignores_passage,
    main_tasks,
    set_title,
    task_change,
    text_change,
    understanding_title,
)
from adapt.files import Json

# Of the tokens of held-out text. A judgement: several times what `tokenizer.prune: true` aims at.
_TOLERATED_PRUNING = 0.01
_REMEDIES = {
    "target": "It needs more text, more training or fewer new tokens.",
    "replay": "Raise `data.replay_share` or lower the learning rate.",
}


def report_warnings(report: Json) -> list[str]:
    warnings = [*_assistant_warnings(report), *_understanding_warnings(report)]
    for name, sides in report["sets"].items():
        warnings += _text_warnings(name, sides)
    for name, sides in main_tasks(report).items():
        warnings += _task_warnings(name, sides)
    if "generation" in report:
        warnings += _generation_warnings(report["generation"]["result"])
    if pruning := report.get("training", {}).get("pruning"):
        warnings += _pruning_warnings(pruning["changed"])
    return warnings


def _assistant_warnings(report: Json) -> Iterator[str]:
    scores = report.get("assistant", {}).get("scores", {})
    if scores and "usable" not in scores:
        yield (
            "It was asked nothing in the language, so whether it can answer was not measured. "
            "Raise `evaluation.replies`, or give `evaluation.prompts` in the language."
        )
    if cannot_answer(report):
        yield (
            f"{scores['usable']['result']['score']:.0%} of the replies look like the language, "
            "stop and do not loop. It needs more training, and conversations in the language in `data.chat`."
        )
    change = scores.get("instructions", {}).get("result", {}).get("change")
    if change and change["verdict"] == WORSE:
        yield (
            "The result follows fewer English instructions than its source: "
            f"{change_cells(change, 100, ' points')[0]}."
        )


def _understanding_warnings(report: Json) -> Iterator[str]:
    for name, sides in report.get("understanding", {}).items():
        result, title = sides["result"], understanding_title(report, name)
        difference, verdict = task_change(result)
        if verdict == WORSE:
            yield f"The result is worse than its base at {title}: {difference}."
        if result["interval"] is None:
            yield f"There are too few held-out pairs to tell knowledge from luck at {title}."
        elif not result["above_chance"]:
            yield f"The result is not clearly above chance at {title}."


def _text_warnings(name: str, sides: Json) -> Iterator[str]:
    change = sides["result"].get("bits_per_byte_change")
    if not change or change["verdict"] == BETTER:
        return
    share = change["difference"] / sides["base"]["bits_per_byte"]
    # Replay text is there to stay as it was, so only a large loss on it is news.
    if name == "replay" and share <= TOLERATED_FORGETTING:
        return
    role = name.partition("/")[0]
    text = f"{set_title(name)} text" if role in _REMEDIES else f"the set {set_title(name)}"
    needs = f"needs {abs(share):.1%} {'more' if share > 0 else 'fewer'} bits per byte than its base on {text}"
    if change["verdict"] == WORSE:
        finding = f"The result is worse: it {needs}."
    elif change["verdict"] == NOISE:
        finding = f"The result {needs}, which is within noise: {text_change(sides, 'result')[0]}."
    else:
        finding = f"The result {needs}, but that text is too short to tell this from noise."
    yield f"{finding} {_REMEDIES[role]}" if share > 0 and role in _REMEDIES else finding


def _task_warnings(name: str, sides: Json) -> Iterator[str]:
    result = sides["result"]
    difference, verdict = task_change(result)
    if verdict == WORSE:
        yield f"The result is worse than its base on the task {name}: {difference}."
    elif verdict == NOISE:
        yield f"On the task {name}, the difference from the base is within noise: {difference}."
    if result["interval"] is None:
        yield f"The task {name} has too few examples to tell any score from noise."
    elif not result["above_chance"]:
        yield f"On the task {name}, the result is not clearly above chance."
    if ignores_passage(result):
        gain = change_cells(result["passage_gain"], 100, " points")[0]
        yield f"On the task {name}, the passage does not clearly help the result to answer: {gain}."
    for side, metrics in sides.items():
        if metrics["truncated"]:
            yield (
                f"On the task {name}, {metrics['truncated']:,} of {metrics['examples']:,} examples were cut "
                f"to fit the {side}'s context. Shorten the `prompt`, or give fewer `shots`."
            )


def _generation_warnings(metrics: Json) -> Iterator[str]:
    for metric, fault in (("in_script", "do not stay in the script"), ("valid_utf8", "are not valid UTF-8")):
        if metrics[metric] < USABLE_SHARE:
            yield f"{1 - metrics[metric]:.0%} of the result's continuations {fault}. It needs more training."


def _pruning_warnings(changed: Mapping[str, float]) -> Iterator[str]:
    for role, share in changed.items():
        if share > _TOLERATED_PRUNING:
            yield (
                f"Pruning dropped {share:.1%} of the tokens of held-out {role} text, which is now cut into "
                f"smaller pieces. Lower `tokenizer.prune`, or give `data.{role}` more text."
            )
