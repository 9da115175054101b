"""`report.json`: its figures, the short table of them, and what they warn of."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from adapt import tokenizer
from adapt.console import print_table
from adapt.files import Json

FORMAT = 1

_HEADLINES = {"tokens_per_word": ("tokens per word", ".2f"), "bits_per_byte": ("bits per byte", ".3f")}
_SET_TITLES = {"target": "held-out target", "replay": "held-out replay"}
_TOLERATED_FORGETTING = 0.05


def compare_tokenizers(sides: Mapping[str, Path], texts: Mapping[str, Sequence[str]]) -> Json:
    """For each set of documents, the measures of each side's tokenizer."""
    loaded = {side: tokenizer.load(folder) for side, folder in sides.items()}
    return {name: {side: tokenizer.measure(loaded[side], texts[name]) for side in sides} for name in texts}


def verdicts(sets: Json) -> list[str]:
    def change(name: str) -> float:
        sides = sets.get(name, {})
        before = sides.get("base", {}).get("bits_per_byte")
        return sides["result"]["bits_per_byte"] / before - 1 if before else 0

    found = []
    if (worse := change("target")) > 0:
        found.append(
            f"The result needs {worse:.1%} more bits per byte than its base on held-out target text. "
            "It needs more text, more training or fewer new tokens."
        )
    if (worse := change("replay")) > _TOLERATED_FORGETTING:
        found.append(
            f"The result needs {worse:.1%} more bits per byte than its base on held-out replay text. "
            "Raise `data.replay_share` or lower the learning rate."
        )
    return found


def headline_figures(report: Json) -> dict[str, float]:
    return {
        f"{measure}/{name}/{side}": figures[measure]
        for name, sides in report["sets"].items()
        for side, figures in sides.items()
        for measure in _HEADLINES
        if measure in figures
    }


def headline_table(report: Json) -> tuple[list[str], list[list[str]]]:
    first = next(iter(report["sets"].values()))
    columns = [(measure, side) for measure in _HEADLINES for side in first if measure in first[side]]
    header = ["text", *(f"{_HEADLINES[measure][0]}, {side}" for measure, side in columns)]
    rows = [
        [
            _SET_TITLES.get(name) or name.removeprefix("eval/"),
            *(format(sides[side][measure], _HEADLINES[measure][1]) for measure, side in columns),
        ]
        for name, sides in report["sets"].items()
    ]
    return header, rows


def print_report(report: Json) -> None:
    print_table(*headline_table(report))
