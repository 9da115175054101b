"""`report.json`: its figures, and the tables of them that people read."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from adapt import tokenizer
from adapt.console import print_table
from adapt.files import Json

FORMAT = 1

_HEADLINES = {"tokens_per_word": ("tokens per word", ".2f"), "bits_per_byte": ("bits per byte", ".3f")}
_GENERATION = {
    "characters_per_second": ("characters per second", ",.0f"),
    "tokens_per_second": ("tokens per second", ",.1f"),
    "in_script": ("stays in script", ".0%"),
    "valid_utf8": ("valid UTF-8", ".0%"),
}
_SET_TITLES = {"target": "held-out target", "replay": "held-out replay"}
_CHANGE = "change (95% interval)"
_PRINTED_SAMPLES = 3


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def compare_tokenizers(sides: Mapping[str, Path], texts: Mapping[str, Sequence[str]]) -> Json:
    """For each set of documents, the measures of each side's tokenizer."""
    loaded = {side: tokenizer.load(folder) for side, folder in sides.items()}
    return {name: {side: tokenizer.measure(loaded[side], texts[name]) for side in sides} for name in texts}


def headline_figures(report: Json) -> dict[str, float]:
    """Flat, under names that a dashboard groups by their first part."""
    return {name: value for name, value in _figures(report) if value is not None}


def _figures(report: Json) -> Iterator[tuple[str, float | None]]:
    for name, side, figures in _entries(report["sets"]):
        yield f"tokens_per_word/{name}/{side}", figures["tokens_per_word"]
        keys = ("bits_per_byte", "bits_per_byte_interval", "bits_per_byte_change")
        yield from _estimate(f"bits_per_byte/{name}", side, *map(figures.get, keys))
    for name, side, figures in _entries(report.get("tasks", {})):
        yield f"tasks/{name}/chance", figures["chance"]
        yield from _estimate(f"tasks/{name}", side, *map(figures.get, ("score", "interval", "change")))
    for side, figures in report.get("generation", {}).items():
        yield from ((f"generation/{measure}/{side}", figures[measure]) for measure in _GENERATION)


def _estimate(
    group: str, side: str, score: float | None, bounds: list[float] | None, change: Json | None = None
) -> Iterator[tuple[str, float | None]]:
    yield f"{group}/{side}", score
    yield from zip((f"{group}/{side}_low", f"{group}/{side}_high"), bounds or (), strict=False)
    if change:
        yield from _estimate(group, "change", change["difference"], change["interval"])


def _entries(section: Json) -> Iterator[tuple[str, str, Json]]:
    return ((name, side, figures) for name, sides in section.items() for side, figures in sides.items())


def set_title(name: str) -> str:
    return _SET_TITLES.get(name) or name.removeprefix("eval/")


def headline_table(report: Json) -> tuple[list[str], list[list[str]]]:
    """A row for each text, with the result beside its base."""
    first = next(iter(report["sets"].values()))
    columns = [(measure, side) for measure in _HEADLINES for side in first if measure in first[side]]
    header = ["text", *(f"{_HEADLINES[measure][0]}, {side}" for measure, side in columns)]
    rows = [
        [set_title(name), *(_cell(sides[side][measure], _HEADLINES[measure][1]) for measure, side in columns)]
        for name, sides in report["sets"].items()
    ]
    if "bits_per_byte_change" in first["result"]:
        header += [_CHANGE, "verdict"]
        for row, sides in zip(rows, report["sets"].values(), strict=True):
            row += text_change(sides, "result")
    return header, rows


def tables(report: Json) -> list[Table]:
    """Of a run's report."""
    return [Table("Text that was not trained on; lower is better", *headline_table(report)), *_skills(report)]


def comparison_tables(comparison: Json) -> list[Table]:
    """Of any number of models, with a row for each."""
    header = ["text", "model", "tokens per word", "bits per byte (95% interval)", _CHANGE, "verdict"]
    rows = [
        [
            name,
            side,
            _cell(figures["tokens_per_word"], ".2f"),
            _ranged(figures["bits_per_byte"], figures["bits_per_byte_interval"], ".3f"),
            *text_change(comparison["sets"][name], side),
        ]
        for name, side, figures in _entries(comparison["sets"])
    ]
    return ([Table("Text; lower is better", header, rows)] if rows else []) + _skills(comparison)


def _skills(report: Json) -> list[Table]:
    found = []
    if tasks := report.get("tasks"):
        header = [
            "task",
            "model",
            "examples",
            "chance",
            "score (95% interval)",
            "above chance",
            _CHANGE,
            "verdict",
        ]
        found.append(
            Table("Tasks; higher is better", header, [_task_row(*entry) for entry in _entries(tasks)])
        )
    if generation := report.get("generation"):
        first = next(iter(generation.values()))
        title = f"Generation, {first['continuations']} samples on {first['device']} in {first['precision']}"
        rows = [
            [side, *(_cell(figures[measure], style) for measure, (_, style) in _GENERATION.items())]
            for side, figures in generation.items()
        ]
        found.append(Table(title, ["model", *(heading for heading, _ in _GENERATION.values())], rows))
    return found


def _task_row(name: str, side: str, figures: Json) -> list[str]:
    metric, style = ("accuracy", ".1%") if figures["metric"] == "accuracy" else ("chrF", ".1f")
    chance = format(figures["chance"], style)
    if (figures["majority"] or 0) > figures["chance"] + 0.001:
        chance += f", commonest answer {figures['majority']:{style}}"
    return [
        f"{name} ({metric})",
        side,
        f"{figures['examples']:,}",
        chance,
        _ranged(figures["score"], figures["interval"], style),
        "yes" if figures["above_chance"] else "no",
        *task_change(figures),
    ]


def text_change(sides: Json, side: str) -> list[str]:
    """The change in bits per byte as a share of the first side's, and the verdict on it."""
    first = next(iter(sides.values()))
    return _change(sides[side].get("bits_per_byte_change"), 100 / first["bits_per_byte"], "%")


def task_change(figures: Json) -> list[str]:
    return _change(figures.get("change"), 100 if figures["metric"] == "accuracy" else 1, " points")


def _change(change: Json | None, scale: float, unit: str) -> list[str]:
    if change is None:
        return ["", ""]
    bounds = change["interval"] and [scale * bound for bound in change["interval"]]
    return [_ranged(scale * change["difference"], bounds, "+.1f", unit), change["verdict"]]


def _ranged(value: float, bounds: list[float] | None, style: str, unit: str = "") -> str:
    return f"{value:{style}}{unit}" + (f" ({bounds[0]:{style}} to {bounds[1]:{style}})" if bounds else "")


def _cell(value: float | None, style: str) -> str:
    return "n/a" if value is None else format(value, style)


def print_report(report: Json) -> None:
    print_tables(tables(report), report)


def print_tables(found: Sequence[Table], report: Json) -> None:
    """The tables, then a few of the report's samples."""
    for title, header, rows in found:
        print(f"\n{title}")
        filled = [index for index in range(len(header)) if any(row[index] for row in rows)]
        print_table([header[index] for index in filled], ([row[index] for index in filled] for row in rows))
    samples = {
        side: each["samples"][:_PRINTED_SAMPLES] for side, each in report.get("generation", {}).items()
    }
    for same_prompt in zip(*samples.values(), strict=True):
        print(f"\n{_one_line(same_prompt[0]['prompt'])} …")
        for side, sample in zip(samples, same_prompt, strict=True):
            print(f"  {side}: …{_one_line(sample['continuation'])}")


def _one_line(text: str) -> str:
    """A model may write control characters, which a terminal would obey."""
    return "".join(
        " " if character < " " or "\x7f" <= character < "\xa0" else character for character in text
    )
