"""The page of `adapt evaluate --html`: several models on one scale, and how their recipes differ.

Like a run's page, it is one self-contained file, and it shows only the last name of a local folder.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from adapt.console import log
from adapt.errors import AdaptError
from adapt.evaluation.compare import runs_among
from adapt.evaluation.summary import (
    Table,
    format_score,
    is_chrf,
    leading_scores,
    report_tables,
    set_title,
    shown_replies,
    shown_samples,
    shown_translations,
)
from adapt.evaluation.verdicts import (
    HEADLINE_EXAMPLES,
    assistant_scores,
    chance_level,
    first_side,
    ignores_passage,
    qualify_gains,
    text_examples,
    text_scores,
    verdict_of,
)
from adapt.files import Json, write_text
from adapt.recipe import MACHINE_KEYS, Recipe, load_recipe
from adapt.release.description import load_template, without_folders

# These do not change what a run learns.
_IGNORED_KEYS = dict.fromkeys(("name", "output", "evaluation", "tracking", "hub"), True) | {
    "training": MACHINE_KEYS
}


@dataclass(frozen=True)
class _Bar:
    model: str
    label: str
    verdict: str
    length: float
    """Like `interval`, as a percentage of the chart's width."""
    interval: list[float]


@dataclass(frozen=True)
class _Chart:
    title: str
    remark: str
    bars: list[_Bar]


def check_page(page: Path) -> None:
    """Refuse to overwrite a model or a text file whose name followed `--html` by mistake."""
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise AdaptError(f"--html takes the name of an HTML file, such as runs.html, not {page}.")
    if not page.parent.is_dir():
        raise AdaptError(f"There is no folder {page.parent} for the page. Create it, or change --html.")


def write_page(page: Path, comparison: Json, names: Sequence[str]) -> None:
    runs = runs_among(names)
    recipes = {name: load_recipe(run.recipe) for name, run in runs.items() if run.recipe.exists()}
    write_text(page, render_comparison(comparison, names, recipes))
    log.info("The page is in %s", page)


def render_comparison(comparison: Json, models: Sequence[str], recipes: Mapping[str, Recipe]) -> str:
    """Return the page's HTML. `recipes` has the recipes of the `models` that are runs."""
    names = _short_names(models) | _short_names(list(comparison["sets"]))
    comparison = _renamed(comparison, names)
    return load_template("comparison.html", autoescape=True).render(
        models=[names[model] for model in models],
        charts=list(_charts(qualify_gains(comparison))),
        differences=_differences({names[model]: recipe for model, recipe in recipes.items()}),
        min_examples=HEADLINE_EXAMPLES,
        tables=report_tables(comparison),
        translations=shown_translations(comparison),
        replies=shown_replies(comparison),
        samples=shown_samples(comparison),
    )


def _short_names(names: Sequence[str]) -> dict[str, str]:
    """Shorten each path to as many of its last parts as it takes to tell the paths apart."""
    for count in range(1, max((len(Path(name).parts) for name in names), default=0)):
        short = [
            name if without_folders(name) == name else "/".join(Path(name).parts[-count:]) for name in names
        ]
        if len(set(short)) == len(names):
            return dict(zip(names, short, strict=True))
    return {name: name for name in names}


def _renamed(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {names.get(key, key): _renamed(item, names) for key, item in value.items()}
    return [_renamed(item, names) for item in value] if isinstance(value, list) else value


def _charts(comparison: Json) -> Iterator[_Chart]:
    """Yield the charts, tasks first. A measure with too few examples appears only in the tables."""
    for title, sides in leading_scores(comparison).items():
        first = first_side(sides)
        metric = first["metric"]
        chance = format_score(metric, max(map(chance_level, sides.values())))
        style, scale = (".1f", 0) if is_chrf(metric) else (".0%", 1)
        gloss = f"; the word-for-word gloss gets {first['gloss']['score']:.1f}" if "gloss" in first else ""
        yield from _chart(
            title, f"chance is {chance}{gloss}", sides, first["examples"], "examples", style, scale
        )
    if sides := assistant_scores(comparison).get("instructions"):
        examples = first_side(sides)["examples"]
        title = "English instructions followed"
        yield from _chart(title, "higher is better", sides, examples, "instructions", ".0%", scale=1)
    for name, sides in comparison["sets"].items():
        bits, texts = text_scores(sides), text_examples(first_side(sides))
        yield from _chart(f"Bits per byte: {set_title(name)}", "lower is better", bits, texts, "texts", ".3f")
    for name, sides in list(comparison["sets"].items())[:1]:
        tokens = {model: {"score": metrics["tokens_per_word"]} for model, metrics in sides.items()}
        title, words = f"Tokens per word: {set_title(name)}", first_side(sides)["words"]
        yield from _chart(title, "fewer are faster", tokens, words, "words", ".2f")


def _chart(
    title: str, remark: str, sides: Json, examples: int, unit: str, style: str, scale: float = 0
) -> Iterator[_Chart]:
    """Yield the chart if it has enough examples. It runs from zero to `scale` or its highest value."""
    if examples < HEADLINE_EXAMPLES:
        return
    ends = {model: [each["score"], *(each.get("interval") or ())] for model, each in sides.items()}
    scale = scale or max(map(max, ends.values())) or 1
    bars = []
    for model, metrics in sides.items():
        length, *interval = (round(100 * max(0, end) / scale, 1) for end in ends[model])
        verdict = verdict_of(metrics)
        if ignores_passage(metrics):
            verdict = "not clearly better than with no passage"
        bars.append(_Bar(model, format(metrics["score"], style), verdict, length, interval))
    yield _Chart(title, f"{remark}; on {examples:,} {unit}", bars)


def _differences(recipes: Mapping[str, Recipe]) -> Table:
    """Return a row for each key on which the runs' resolved recipes disagree."""
    dumps = (recipe.model_dump(mode="json", exclude=_IGNORED_KEYS) for recipe in recipes.values())
    columns = [dict(_leaves(without_folders(dump))) for dump in dumps]
    rows = []
    for key in dict.fromkeys(key for column in columns for key in column):
        values = [column.get(key, "") for column in columns]
        if len(set(values)) > 1:
            rows.append([key, *values])
    return Table("Recipe keys", ["key", *recipes], rows)


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield each value as text, under the key that would override it."""
    if isinstance(value, dict) or (isinstance(value, list) and any(isinstance(each, dict) for each in value)):
        items: Iterable[tuple[Any, Any]] = value.items() if isinstance(value, dict) else enumerate(value)
        for name, item in items:
            yield from _leaves(item, f"{key}.{name}" if key else name)
    elif value not in (None, []):
        yield key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
