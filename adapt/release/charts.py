"""The page's charts, as SVG in `data:` addresses."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
from matplotlib import rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from adapt.files import Json

_INK, _MUTED, _RULE = "#1c2430", "#5d6877", "#e3e7ec"
_COLOURS = {"target": "#0b6e75", "replay": "#b8620e"}
_MOST_POINTS = 300
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "adapt",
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


def growth_chart(curve: Sequence[tuple[int, float]]) -> str:
    with _chart("vocabulary size", "tokens per word") as axes:
        axes.plot(*zip(*curve, strict=True), "o-", color=_COLOURS["target"])
        for point, side in ((curve[0], "left"), (curve[-1], "right")):
            shift = (7, -3) if side == "left" else (3, 7)
            axes.annotate(f"{point[1]:.2f}", point, shift, textcoords="offset points", ha=side, weight="bold")
        axes.set_ylim(bottom=0)
        return _as_address(axes)


def loss_chart(metrics: Sequence[Json]) -> str:
    """A long run is averaged down. Dotted lines part the stages."""
    steps = np.array([(each["step"], each["loss"]) for each in metrics])
    points = np.array([part.mean(axis=0) for part in np.array_split(steps, min(len(steps), _MOST_POINTS))])
    with _chart("step", "loss per token") as axes:
        axes.plot(*points.T, color=_INK, linewidth=1.4, marker="o" if len(points) == 1 else "")
        for before, after in pairwise(metrics):
            if before["stage"] != after["stage"]:
                axes.axvline(before["step"] + 0.5, color=_MUTED, linestyle=":", linewidth=1)
        return _as_address(axes)


def held_out_chart(metrics: Sequence[Json], sets: Json) -> str | None:
    """None if nothing was measured during training."""
    with _chart("step", "bits per byte") as axes:
        for role, colour in _COLOURS.items():
            key = f"held_out/{role}_bits_per_byte"
            if points := [(each["step"], each[key]) for each in metrics if each.get(key) is not None]:
                axes.plot(*zip(*points, strict=True), "o-", color=colour, label=f"{role} text", clip_on=False)
                if base := sets.get(role, {}).get("base"):
                    axes.axhline(base["bits_per_byte"], color=colour, linestyle="--", linewidth=1)
        if not axes.lines:
            return None
        axes.set_xlim(0, metrics[-1]["step"] * 1.04)
        axes.margins(y=0.15)
        axes.legend(loc="lower left", bbox_to_anchor=(-0.03, 0.97), ncols=2)
        return _as_address(axes)


@contextmanager
def _chart(across: str, up: str) -> Iterator[Axes]:
    with rc_context(_STYLE):
        axes = Figure(figsize=(4.6, 2.9), layout="constrained").subplots()
        axes.set(xlabel=across, ylabel=up)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        yield axes


def _as_address(axes: Axes) -> str:
    svg = io.BytesIO()
    axes.figure.canvas.print_figure(svg, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
