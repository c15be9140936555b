"""The report's plots, as pictures that can hold no script."""

import base64
import io
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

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
