"""Charts. The page sets their titles and names as text, in its own legend."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from capsnet.report.results import data_uri

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444")
MUTED = "#5d6878"
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "capsnet",
    "text.parse_math": False,
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": "#c5ccd6",
    "axes.labelcolor": MUTED,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#e8ebf0",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "ytick.left": False,
}


@dataclass(frozen=True)
class Line:
    """Values along x, inside a band. None leaves a gap."""

    colour: str
    x: Sequence[float]
    value: Sequence[float | None]
    low: Sequence[float | None]
    high: Sequence[float | None]
    name: str = field(default="", kw_only=True)


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def line_chart(
    lines: Sequence[Line],
    axis: str,
    *,
    percent: bool,
    from_zero: bool = False,
    log: bool = False,
    title: str | None = None,
) -> str:
    """An SVG image, as a data URI. `from_zero` shows the whole range of a fraction.

    A `title` comes with a legend, for a chart that stands outside the page.
    """
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(4.2, 2.5 + 0.8 * bool(title)), layout="constrained")
        axes = figure.subplots()
        if log:
            axes.set_xscale("log")
            axes.minorticks_off()
        for line in lines:
            value, low, high = np.array([line.value, line.low, line.high], float)
            marker = "o" if len(line.x) <= 20 else None
            axes.fill_between(line.x, low, high, color=line.colour, alpha=0.13, linewidth=0)
            axes.plot(line.x, value, color=line.colour, linewidth=1.7, marker=marker, markersize=3)
        positions = sorted({x for line in lines for x in line.x})
        if len(positions) <= 9:
            axes.set_xticks(positions, [f"{x:g}" for x in positions])
        else:
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        if percent:
            axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
        if from_zero:
            axes.set_ylim(0, 1.03)
        axes.set_xlabel(axis)
        if title:
            axes.set_title(title, loc="left", fontsize=10)
            names = [line.name for line in lines]
            figure.legend(axes.lines, names, loc="outside lower center", ncols=2, frameon=False)
        return _svg(figure)


def scatter_panels(scatter: dict[str, Any]) -> str:
    """Small plots, each of several `y` series against one `x`, with the lines y = x + offset."""
    panels, across = scatter["panels"], 10
    down = -(-len(panels) // across)
    with matplotlib.rc_context(STYLE | {"axes.grid": False, "font.size": 7}):
        figure = Figure(figsize=(10.5, 1.5 * down + 0.3), layout="constrained")
        for number, panel in enumerate(panels):
            axes = figure.add_subplot(down, across, number + 1)
            x = np.array(panel["x"], float)
            ends = np.array([x.min() - 0.5, x.max() + 0.5])
            for index, (y, offset) in enumerate(zip(panel["y"], scatter["offsets"], strict=True)):
                axes.plot(ends, ends + offset, color=colour(index), linewidth=0.6)
                axes.plot(x, np.array(y, float), ".", color=colour(index), markersize=2, alpha=0.7)
            axes.locator_params(nbins=3, integer=True)
            axes.set_title(str(number), color=MUTED, pad=2)
        figure.supxlabel(scatter["x_axis"], color=MUTED)
        figure.supylabel(scatter["y_axis"], color=MUTED)
        return _svg(figure)


def _svg(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return data_uri("image/svg+xml", buffer.getvalue())
