"""The report's plots, as pictures that can hold no script."""

import base64
import io
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..adapter.results import FitResults
from ..core.metrics import ConfidenceBin, Coverage, wilson_interval
from ..core.wording import dollars

_BLUE, _GREY = "#1e64c8", "#566074"


class Plot:
    """Axes in the report's style."""

    def __init__(self) -> None:
        # Imported here, since it is slow and many reports have no plot.
        from matplotlib.figure import Figure

        self._figure = Figure(figsize=(5, 2.8))
        self.axes = self._figure.add_axes((0.13, 0.2, 0.83, 0.64))
        self.axes.spines[["top", "right"]].set_visible(False)
        self.axes.tick_params(colors=_GREY, labelsize=9)
        self.axes.grid(alpha=0.25)

    def uri(self) -> str:
        file = io.BytesIO()
        self._figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
        return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"


def learning_curve(history: Sequence[dict[str, Any]], column: str, price: float | None) -> str | None:
    """One column of the history against images and, if they have a price, dollars."""
    points = [(row["images"], row[column]) for row in history if row[column] is not None]
    if not points:
        return None
    plot = Plot()
    plot.axes.plot(*zip(*points, strict=True), color=_BLUE, marker="." if len(points) <= 40 else "")
    plot.axes.set(xlim=(0, None), xlabel="Images")
    if price:
        top = plot.axes.secondary_xaxis(
            "top", functions=(partial(np.multiply, price), partial(np.multiply, 1 / price))
        )
        top.xaxis.set_major_formatter(lambda usd, _: dollars(usd))
        top.tick_params(colors=_GREY, labelsize=9)
    return plot.uri()


def cost_curve(results: FitResults) -> str | None:
    """Accuracy against what predicting costs, for every threshold at which the adapter could send."""
    if not (results.route and results.route.curve):
        return None
    unit, chosen = results.cost_per_1000(1), results.parts["adapter"]
    scale, plot = unit or 100, Plot()
    shares, accuracies = np.array(results.route.curve).T
    plot.axes.plot(scale * shares, 100 * accuracies, color=_BLUE)
    marks = [("The adapter", results.share_sent, chosen, "o", _BLUE)]
    marks += [
        ("The provider alone", 1, each, "s", _GREY) for each in [results.parts.get("zero_shot")] if each
    ]
    for name, share, score, marker, colour in marks:
        if (accuracy := score.test if results.test else score.estimate) is not None:
            plot.axes.plot(scale * share, 100 * accuracy, marker, color=colour, label=name, clip_on=False)
    plot.axes.legend(fontsize=8, frameon=False, ncols=2, loc="lower left", bbox_to_anchor=(0, 1))
    plot.axes.set(xlim=(0, scale), ylabel="Accuracy (%)")
    plot.axes.set_xlabel("US dollars for 1,000 predictions" if unit else "Images sent (%)")
    return plot.uri()


def coverage_curve(rows: Sequence[Coverage]) -> str:
    """Accuracy against the share of images that are answered, with a point for each threshold."""
    points = [(100 * row.coverage, 100 * row.accuracy) for row in rows if row.accuracy is not None]
    plot = Plot()
    plot.axes.plot(*zip(*points, strict=True), color=_BLUE, marker="o", markersize=4, clip_on=False)
    lowest = min(accuracy for _, accuracy in points)
    plot.axes.set(xlim=(0, 100), ylim=(max(0, lowest - 2 - (100 - lowest) / 10), 100))
    plot.axes.set(xlabel="Images answered (%)", ylabel="Accuracy on those (%)")
    return plot.uri()


def reliability_plot(bins: Sequence[ConfidenceBin]) -> str:
    """Accuracy against confidence. The intervals show which gaps are only those of a small bin."""
    confidence, accuracy = 100 * np.array([(each.confidence, each.accuracy) for each in bins]).T
    ends = 100 * np.array([wilson_interval(each.accuracy * each.images, each.images) for each in bins])
    plot = Plot()
    plot.axes.plot([0, 100], [0, 100], color=_GREY, linestyle="--", linewidth=1)
    plot.axes.vlines(confidence, *ends.T, color=_BLUE, alpha=0.4)
    plot.axes.plot(confidence, accuracy, "o", color=_BLUE, markersize=4, clip_on=False)
    plot.axes.set(xlim=(0, 100), ylim=(0, 100), xlabel="Confidence (%)", ylabel="Accuracy (%)")
    return plot.uri()
