"""What people read of `report.json`: its tables, its verdicts, and its metrics for a dashboard.

A *side* is one model of a comparison: `base` or `result` in a run's report, or an assistant's `source`.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

from adapt import tokenizer
from adapt.console import print_table
from adapt.files import Json
from adapt.recipe.languages import language_name, language_names

FORMAT = 1
"""The version of report.json's layout."""

# The verdicts on a change.
BETTER = "better"
WORSE = "worse"
NOISE = "within noise"
TOO_FEW = "too few to tell"

HEADLINE_EXAMPLES = 30
"""No headline is made from fewer examples. A share of 30 is still uncertain by up to 17 points."""
# A judgement. A small loss on replay text is the usual price of a new language, and is no news.
TOLERATED_FORGETTING = 0.05

# Each metric's heading and number format.
_TEXT_METRICS = {"tokens_per_word": ("tokens per word", ".2f"), "bits_per_byte": ("bits per byte", ".3f")}
_TASK_METRICS = {
    "accuracy": ("accuracy", ".1%"),
    "chrf": ("chrF", ".1f"),
    "f1": ("F1", ".1%"),
    "exact_match": ("exact match", ".1%"),
}
_LEADING_TITLES = {"accuracy": "Right", "chrf": "chrF", "f1": "F1"}
_GENERATION_METRICS = {
    "characters_per_second": ("characters per second", ",.0f"),
    "tokens_per_second": ("tokens per second", ",.1f"),
    "in_script": ("stays in script", ".0%"),
    "valid_utf8": ("valid UTF-8", ".0%"),
}
_CHANGE_HEADER = ["change (95% interval)", "verdict"]
_SET_TITLES = {"target": "held-out target", "replay": "held-out replay"}
_UNDERSTANDING_TITLES = {
    "write_pivot": "translating {target} into {pivot}",
    "write_target": "translating {pivot} into {target}",
    "choose_pivot": "choosing the {pivot} for {target}",
    "choose_target": "choosing the {target} for {pivot}",
}
_ANSWER_BITS = "answer_bits_per_byte"
_ASSISTANT_METRICS = {
    "usable": "replies of the right form, not checked for sense",
    "in_language": "replies that look like the language",
    "stops": "replies that stop",
    "loops": "replies that loop (lower is better)",
    "instructions": "English instructions followed",
    _ANSWER_BITS: "bits per byte of held-out answers (lower is better)",
}
_PRINTED_SAMPLES = 3  # Few enough to leave the tables on the screen.
_SHOWN_REPLIES = 8

# Samples are few, so only a fault in most of them is worth a warning.
USABLE_SHARE = 0.5


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def compare_tokenizers(sides: Mapping[str, Path], texts: Mapping[str, Sequence[str]]) -> Json:
    """Return the report's `sets` as far as they need no model: each tokenizer's metrics on each text."""
    tokenizers = {side: tokenizer.load(folder) for side, folder in sides.items()}
    return {
        name: {side: tokenizer.measure(tokenizers[side], documents) for side in sides}
        for name, documents in texts.items()
    }


# Tables


def print_report(report: Json) -> None:
    """Print the tables and samples of a run's report."""
    _print(report_tables(report), report)


def print_comparison(comparison: Json) -> None:
    _print(comparison_tables(comparison), comparison)


def comparison_tables(comparison: Json) -> list[Table]:
    """Those of any number of models, with a row for each."""
    comparison = as_told(comparison)
    leading = [*_assistant_tables_by_model(comparison), *_task_tables(comparison)]
    texts = [_text_table_by_model(comparison["sets"])] if comparison["sets"] else []
    return [*leading, *texts, *_generation_tables(comparison)]


def report_tables(report: Json) -> list[Table]:
    """What a model gets right comes first, since it can predict text well and understand none of it."""
    report = as_told(report)
    leading = [*_assistant_tables(report), *_task_tables(report)]
    return [*leading, _text_table(report["sets"]), *_generation_tables(report)]


def as_told(report: Json) -> Json:
    """Return the report as people are told it: a useless or unfair gain is not called `better`."""
    told = deepcopy(report)
    sections = [told.get(name, {}) for name in ("sets", "understanding", "tasks")]
    for section in (*sections, told.get("assistant", {}).get("scores", {})):
        for name, side, metrics in _entries(section):
            key = "change" if "change" in metrics else "bits_per_byte_change"
            if key in metrics and metrics[key]["verdict"] == BETTER:
                metrics[key] = metrics[key] | {"verdict": _name_gain(report, section[name], side)}
    return told


def _name_gain(report: Json, sides: Json, side: str) -> str:
    if cannot_answer(report, side):
        return "a gain, but it cannot answer"
    if not sides[side].get("above_chance", True):
        return "a gain, but not above chance"
    return "a gain, but prompts were cut" if is_unfair_gain(sides, side) else BETTER


def is_unfair_gain(sides: Json, side: str = "result") -> bool:
    """A base that spells a script byte by byte may lose the start of prompts that the result reads whole."""
    first = next(iter(sides.values()))
    return first.get("truncated", 0) > sides[side].get("truncated", 0)


def verdict_of(metrics: Json) -> str:
    """Return the verdict on a score's change, which is empty for the first side."""
    return metrics.get("change", {}).get("verdict", "")


def chance_level(metrics: Json) -> float:
    """Return the score to beat: that of guessing, or of always giving the commonest answer."""
    return max(metrics["chance"], metrics["majority"] or 0)


def ignores_passage(metrics: Json) -> bool:
    return "passage_gain" in metrics and metrics["passage_gain"]["verdict"] != BETTER


def text_examples(metrics: Json) -> int:
    """Return how many documents or passages stand behind bits per byte. Older reports count documents."""
    return metrics.get("bits_per_byte_examples") or metrics["texts"]


def main_tasks(report: Json) -> Json:
    """Return the tasks without the further entries that some have, such as `sib200/raw`."""
    tasks = report.get("tasks", {})
    further = {f"{name}/{suffix}" for name in tasks for suffix in ("raw", "exact", "no_passage")}
    return {name: sides for name, sides in tasks.items() if name not in further}


def leading_scores(report: Json) -> Json:
    """Return the scores that may head a page, by title.

    Choosing a translation is among them only if a model has shown that it can also write one.
    """
    understanding = report.get("understanding", {})
    written, chosen = {}, {}
    for direction in ("pivot", "target") if understanding else ():
        writing, choosing = f"write_{direction}", f"choose_{direction}"
        written[understanding_title(report, writing)] = sides = understanding[writing]
        compared = list(sides.values())[1:] or sides.values()
        if all(each["above_chance"] and each["examples"] >= HEADLINE_EXAMPLES for each in compared):
            chosen[understanding_title(report, choosing)] = understanding[choosing]
    tasks = {f"the task {name}": sides for name, sides in main_tasks(report).items()}
    return {
        f"{_LEADING_TITLES[next(iter(sides.values()))['metric']]} at {topic}": sides
        for topic, sides in (written | tasks | chosen).items()
    }


def cannot_answer(report: Json, side: str = "result") -> bool:
    usable = report.get("assistant", {}).get("scores", {}).get("usable", {})
    return side in usable and usable[side]["score"] < USABLE_SHARE


def shown_replies(report: Json) -> list[Json]:
    """The replies to all of the user's own prompts or, without any, to the first few questions."""
    replies = report.get("assistant", {}).get("replies", [])
    return [entry for entry in replies if entry["own"]] or replies[:_SHOWN_REPLIES]


def understanding_title(report: Json, name: str) -> str:
    names = {"pivot": language_name(report["pivot"]), "target": language_names(report["language"])}
    return _UNDERSTANDING_TITLES[name].format(**names)


def _text_table(sets: Json) -> Table:
    """Give each text a row, with the result beside its base."""
    first = next(iter(sets.values()))
    # A run may have no base, and one that ends at the tokenizer has no bits per byte.
    columns = [(metric, side) for metric in _TEXT_METRICS for side in first if metric in first[side]]
    has_change = "bits_per_byte_change" in first["result"]
    header = ["text", *(f"{_TEXT_METRICS[metric][0]}, {side}" for metric, side in columns)]
    if has_change:
        header += _CHANGE_HEADER
    rows = []
    for name, sides in sets.items():
        cells = [_cell(sides[side][metric], _TEXT_METRICS[metric][1]) for metric, side in columns]
        if has_change:
            cells += text_change(sides, "result")
        rows.append([set_title(name), *cells])
    return Table("Text that was not trained on; lower is better", header, rows)


def _text_table_by_model(sets: Json) -> Table:
    header = ["text", "model", "tokens per word", "bits per byte (95% interval)", *_CHANGE_HEADER]
    rows = [
        [
            set_title(name),
            side,
            _cell(metrics["tokens_per_word"], ".2f"),
            _with_interval(metrics["bits_per_byte"], metrics["bits_per_byte_interval"], ".3f"),
            *text_change(sets[name], side),
        ]
        for name, side, metrics in _entries(sets)
    ]
    return Table("Text; lower is better", header, rows)


def _assistant_tables(report: Json) -> Iterator[Table]:
    if not (scores := report.get("assistant", {}).get("scores")):
        return
    header = ["measure", "examples", *(f"{side} (95% interval)" for side in scores["instructions"])]
    has_source = "source" in scores["instructions"]
    rows = []
    for name, sides in scores.items():
        cells = [_assistant_score(name, metrics) for metrics in sides.values()]
        if has_source:
            cells += _assistant_change(name, sides, "result")
        rows.append([_ASSISTANT_METRICS[name], f"{sides['result']['examples']:,}", *cells])
    if has_source:
        yield Table("Assistant, beside its instruction-tuned source", header + _CHANGE_HEADER, rows)
    else:
        yield Table("Assistant", header, rows)


def _assistant_tables_by_model(comparison: Json) -> Iterator[Table]:
    if not (scores := comparison.get("assistant", {}).get("scores")):
        return
    rows = [
        [
            _ASSISTANT_METRICS[name],
            side,
            f"{metrics['examples']:,}",
            _assistant_score(name, metrics),
            *_assistant_change(name, scores[name], side),
        ]
        for name, side, metrics in _entries(scores)
    ]
    yield Table("Assistants", ["measure", "model", "examples", "score (95% interval)", *_CHANGE_HEADER], rows)


def _assistant_score(name: str, metrics: Json) -> str:
    return _with_interval(metrics["score"], metrics["interval"], ".3f" if name == _ANSWER_BITS else ".0%")


def _assistant_change(name: str, sides: Json, side: str) -> list[str]:
    first = next(iter(sides.values()))
    scale, unit = (100 / first["score"], "%") if name == _ANSWER_BITS else (100, " points")
    return change_cells(sides[side].get("change"), scale, unit)


def _task_tables(report: Json) -> Iterator[Table]:
    if scores := report.get("understanding"):
        by_title = {understanding_title(report, name): scores[name] for name in _UNDERSTANDING_TITLES}
        yield _task_table("Understanding, on held-out sentence pairs", by_title)
    if report.get("tasks"):
        yield _task_table("Tasks", report["tasks"])


def _task_table(title: str, tasks: Json) -> Table:
    header = ["task", "model", "examples", "chance", "score (95% interval)", "above chance", *_CHANGE_HEADER]
    rows = []
    for name, side, metrics in _entries(tasks):
        heading, style = _TASK_METRICS[metrics["metric"]]
        if f"{name}/raw" in tasks:
            heading = f"centred {heading}"
        chance = format(metrics["chance"], style)
        if (metrics["majority"] or 0) > metrics["chance"] + 0.001:  # By enough to show in the cell.
            chance += f", commonest answer {metrics['majority']:{style}}"
        rows.append(
            [
                f"{name} ({heading})",
                side,
                f"{metrics['examples']:,}",
                chance,
                _with_interval(metrics["score"], metrics["interval"], style),
                "yes" if metrics["above_chance"] else "no",
                *task_change(metrics),
            ]
        )
    return Table(f"{title}; higher is better", header, rows)


def characters_per_token(generation: Json) -> float | None:
    """The part of a model's speed that no clock disturbs. A token takes a result as long as its base."""
    speed = generation["characters_per_second"]
    return speed and speed / generation["tokens_per_second"]


def _generation_tables(report: Json) -> Iterator[Table]:
    if not (sides := report.get("generation")):
        return
    first = next(iter(sides.values()))
    title = f"Generation, {first['continuations']} samples on {first['device']} in {first['precision']}"
    header = ["model", "characters per token", *(heading for heading, _ in _GENERATION_METRICS.values())]
    rows = [
        [
            side,
            _cell(characters_per_token(metrics), ".1f"),
            *(_cell(metrics[metric], style) for metric, (_, style) in _GENERATION_METRICS.items()),
        ]
        for side, metrics in sides.items()
    ]
    yield Table(title, header, rows)


def _print(tables: Sequence[Table], report: Json) -> None:
    """Print the tables without their empty columns, then a few of the samples and replies."""
    for title, header, rows in tables:
        print(f"\n{title}")
        filled = [index for index in range(len(header)) if any(row[index] for row in rows)]
        print_table([header[index] for index in filled], ([row[index] for index in filled] for row in rows))
    generation = report.get("generation", {})
    samples = [metrics["samples"][:_PRINTED_SAMPLES] for metrics in generation.values()]
    for same_prompt in zip(*samples, strict=True):
        print(f"\n{_one_line(same_prompt[0]['prompt'])} …")
        for side, sample in zip(generation, same_prompt, strict=True):
            print(f"  {side}: …{_one_line(sample['continuation'])}")
    for entry in shown_replies(report)[:_PRINTED_SAMPLES]:
        print(f"\n{_one_line(entry['prompt'])}")
        for side, reply in entry["replies"].items():
            print(f"  {side}: {_one_line(reply['text'])}{'' if reply['stopped'] else ' …'}")


# Metrics for a dashboard


def flat_metrics(report: Json) -> dict[str, float]:
    """Return the report's numbers under names such as `bits_per_byte/target/result`, which W&B groups."""
    flat: dict[str, float | None] = {}

    def add(name: str, value: float | None, interval: list[float] | None) -> None:
        flat[name] = value
        if interval:
            flat[f"{name}_low"], flat[f"{name}_high"] = interval

    for name, side, metrics in _entries(report["sets"]):
        flat[f"tokens_per_word/{name}/{side}"] = metrics["tokens_per_word"]
        if "bits_per_byte" in metrics:
            add(
                f"bits_per_byte/{name}/{side}",
                metrics["bits_per_byte"],
                metrics.get("bits_per_byte_interval"),
            )
        if change := metrics.get("bits_per_byte_change"):
            add(f"bits_per_byte/{name}/change", change["difference"], change["interval"])
    for section in ("understanding", "tasks"):
        for name, side, metrics in _entries(report.get(section, {})):
            flat[f"{section}/{name}/chance"] = metrics["chance"]
            add(f"{section}/{name}/{side}", metrics["score"], metrics["interval"])
            if change := metrics.get("change"):
                add(f"{section}/{name}/change", change["difference"], change["interval"])
    for name, side, metrics in _entries(report.get("assistant", {}).get("scores", {})):
        add(f"assistant/{name}/{side}", metrics["score"], metrics["interval"])
    for side, metrics in report.get("generation", {}).items():
        for metric in _GENERATION_METRICS:
            flat[f"generation/{metric}/{side}"] = metrics[metric]
    return {name: value for name, value in flat.items() if value is not None}


# Cells


def text_change(sides: Json, side: str) -> list[str]:
    """Return two cells: the change in bits per byte, as a share of the first side's, and its verdict."""
    first = next(iter(sides.values()))
    return change_cells(sides[side].get("bits_per_byte_change"), 100 / first["bits_per_byte"], "%")


def task_change(metrics: Json) -> list[str]:
    scale = 1 if metrics["metric"] == "chrf" else 100  # chrF already runs from 0 to 100.
    return change_cells(metrics.get("change"), scale, " points")


def format_score(metric: str, value: float) -> str:
    return format(value, ".1f" if metric == "chrf" else ".0%")


def change_cells(change: Json | None, scale: float, unit: str) -> list[str]:
    if change is None:
        return ["", ""]
    interval = [scale * bound for bound in change["interval"] or ()]
    return [_with_interval(scale * change["difference"], interval, "+.1f", unit), change["verdict"]]


def _with_interval(value: float, interval: list[float] | None, style: str, unit: str = "") -> str:
    if not interval:
        return f"{value:{style}}{unit}"
    low, high = interval
    return f"{value:{style}}{unit} ({low:{style}} to {high:{style}})"


def _cell(value: float | None, style: str) -> str:
    return "n/a" if value is None else format(value, style)


def set_title(name: str) -> str:
    if found := re.fullmatch("target/([a-z]{2,3})", name):
        return f"held-out {language_name(found[1])}"
    return _SET_TITLES.get(name) or name.removeprefix("eval/")


def _entries(section: Json) -> Iterator[tuple[str, str, Json]]:
    for name, sides in section.items():
        for side, metrics in sides.items():
            yield name, side, metrics


def _one_line(text: str) -> str:
    """Blank out control characters, which a model may write and a terminal would obey."""
    return "".join(
        " " if character < " " or "\x7f" <= character < "\xa0" else character for character in text
    )
