"""The geometry of the learning curve. The template draws it: importing a plotting library takes too long."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..core.wording import dollars

_MOST_POINTS = 300


@dataclass(frozen=True)
class Chart:
    """Positions are shares of the plot's width and height, from its bottom left."""

    points: list[tuple[float, float]]
    x_ticks: list[tuple[float, str, str]]
    y_ticks: list[tuple[float, str]]


def chart(history: Sequence[dict[str, Any]], column: str, price: float | None) -> Chart | None:
    """One column of the history against images and, if they have a price, dollars."""
    points = [(row["images"], row[column]) for row in history if _is_finite(row[column])]
    if not points:
        return None
    points = points[: -1 : math.ceil(len(points) / _MOST_POINTS)] + points[-1:]
    values = [value for _, value in points]
    across = _ticks(0, max(5, *(row["images"] for row in history)))
    up = _ticks(min(0, *values), max(0.01, *values))

    def share(value: float, ticks: list[float]) -> float:
        return (value - ticks[0]) / (ticks[-1] - ticks[0])

    return Chart(
        [(share(images, across), share(value, up)) for images, value in points],
        [(share(tick, across), f"{tick:,.0f}", dollars(tick * price) if price else "") for tick in across],
        [(share(tick, up), f"{tick:.3g}") for tick in up],
    )


def _is_finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def _ticks(low: float, high: float) -> list[float]:
    """About five round numbers that enclose the range."""
    least = (high - low) / 5
    unit = 10.0 ** math.floor(math.log10(least))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor >= least)
    return [step * count for count in range(math.floor(low / step), math.ceil(high / step) + 1)]
