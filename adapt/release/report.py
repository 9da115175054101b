"""`report.html`: a run's headline metrics, charts and tables on one page.

The page must work as an email attachment, so it has no script and fetches nothing. Its layout is in
`templates/report.html`, and its charts are SVG images inside `data:` URLs.
"""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import numpy as np
from matplotlib import rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from adapt import tokenizer
from adapt.evaluation.findings import findings
from adapt.evaluation.summary import Table, report_tables, shown_replies, shown_samples, shown_translations
from adapt.files import Json
from adapt.release.description import RunDescription, load_template
from adapt.release.headlines import headlines
from adapt.tokenizer import growth_curve, readable_pieces

# Several words, yet only a few lines where a base spends a token on every byte.
_SENTENCE_CHARACTERS = 64
# About one for each point of the chart's width. More would only make the page larger.
_MAX_LOSS_POINTS = 300

# These three and the target's colour are those of `templates/report.css`.
_INK = "#1c2430"
_MUTED = "#5d6877"
_RULE = "#e3e7ec"
_COLOURS = {"target": "#0b6e75", "replay": "#b8620e"}
_CHART_STYLE = {
    "svg.fonttype": "none",  # Labels stay text, which is smaller than their outlines.
    "svg.hashsalt": "adapt",  # Fixed ids, so that the same run gives the same page.
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 10,
    "text.color": _INK,
    "text.parse_math": False,
    "axes.labelcolor": _MUTED,
    "axes.edgecolor": _RULE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": _RULE,
    "xtick.color": _MUTED,
    "ytick.color": _MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "lines.linewidth": 2,
    "lines.markersize": 4,
}


def render_page(
    run: RunDescription,
    tokenizers: Mapping[str, Path],
    held_out: Sequence[str],
    metrics: Sequence[Json],
    ratings: Table | None = None,
) -> str:
    """Return the page's HTML.

    `tokenizers` has the folder of `result` and, if there is one, of `base`. `held_out` is target text.
    `metrics` has the lines of `metrics.jsonl`, and is empty for a tokenizer alone.
    """
    sentence = _sample_sentence(held_out)
    pieces = {side: readable_pieces(tokenizer.load(folder), sentence) for side, folder in tokenizers.items()}
    curve = growth_curve(tokenizers["result"], run.report["tokenizer"], held_out)
    if metrics:
        delivered = run.delivered_steps()
        metrics = [line for line in metrics if any(line["step"] in steps for steps in delivered)]
    return load_template("report.html", autoescape=True).render(
        run=run,
        headlines=headlines(run),
        findings=findings(run.report),
        warnings=run.report["warnings"],
        sentences=pieces,
        growth_chart=growth_chart(curve) if len(curve) > 1 else None,
        loss_chart=loss_chart(metrics) if metrics else None,
        held_out_chart=held_out_chart(metrics, run.report["sets"]) if metrics else None,
        tables=report_tables(run.report),
        ratings=ratings,
        translations=shown_translations(run.report),
        replies=shown_replies(run.report),
        samples=shown_samples(run.report),
    )


def _sample_sentence(texts: Sequence[str]) -> str:
    """Return the start of the first text that is long enough, or else of the longest."""
    chosen = max(texts, key=lambda text: min(len(text), _SENTENCE_CHARACTERS))
    text = " ".join(chosen.split())
    if len(text) <= _SENTENCE_CHARACTERS:
        return text
    start = text[:_SENTENCE_CHARACTERS]
    whole_words = start.rpartition(" ")[0]
    # In a script with few spaces, ending at one would lose most of the sentence.
    return whole_words if len(whole_words) > len(start) / 2 else start


def growth_chart(curve: Sequence[tuple[int, float]]) -> str:
    """Plot tokens per word against vocabulary size, with the first and last values written out."""
    with _chart("vocabulary size", "tokens per word") as axes:
        axes.plot(*zip(*curve, strict=True), "o-", color=_COLOURS["target"])
        for point, offset, alignment in ((curve[0], (7, -3), "left"), (curve[-1], (3, 7), "right")):
            label = f"{point[1]:.2f}"
            axes.annotate(label, point, offset, textcoords="offset points", ha=alignment, weight="bold")
        axes.set_ylim(bottom=0)
        return _data_url(axes)


def loss_chart(metrics: Sequence[Json]) -> str:
    """Plot the training loss, with a dotted line between stages. A long run is averaged in groups."""
    points = np.array([(line["step"], line["loss"]) for line in metrics])
    groups = np.array_split(points, min(len(points), _MAX_LOSS_POINTS))
    steps, losses = np.array([group.mean(axis=0) for group in groups]).T
    with _chart("step", "loss per token") as axes:
        # A line through a single point would draw nothing.
        axes.plot(steps, losses, color=_INK, linewidth=1.4, marker="o" if len(steps) == 1 else "")
        for before, after in pairwise(metrics):
            if before["stage"] != after["stage"]:
                axes.axvline(before["step"] + 0.5, color=_MUTED, linestyle=":", linewidth=1)
        return _data_url(axes)


def held_out_chart(metrics: Sequence[Json], sets: Json) -> str | None:
    """Plot held-out bits per byte during training, if measured, with the base's as dashed lines."""
    with _chart("step", "bits per byte") as axes:
        for role, colour in _COLOURS.items():
            key = f"held_out/{role}_bits_per_byte"
            points = [(line["step"], line[key]) for line in metrics if line.get(key) is not None]
            if not points:
                continue
            axes.plot(*zip(*points, strict=True), "o-", color=colour, label=f"{role} text", clip_on=False)
            if base := sets.get(role, {}).get("base"):
                axes.axhline(base["bits_per_byte"], color=colour, linestyle="--", linewidth=1)
        if not axes.lines:
            return None
        axes.set_xlim(0, metrics[-1]["step"] * 1.04)
        axes.margins(y=0.15)
        axes.legend(loc="lower left", bbox_to_anchor=(-0.03, 0.97), ncols=2)
        return _data_url(axes)


@contextmanager
def _chart(x_label: str, y_label: str) -> Iterator[Axes]:
    # A `Figure` of our own, since pyplot would choose a backend and keep every figure alive.
    with rc_context(_CHART_STYLE):
        axes = Figure(figsize=(4.6, 2.9), layout="constrained").subplots()
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        yield axes


def _data_url(axes: Axes) -> str:
    svg = io.BytesIO()
    axes.figure.canvas.print_figure(svg, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
