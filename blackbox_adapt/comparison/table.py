"""Test accuracies of many fits as table rows, and those rows as a plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from .contenders import ZERO_SHOT


def table_rows(fits: Sequence[Mapping[str, Any]], price: float | None) -> list[dict[str, Any]]:
    """One row for each method and budget, over its seeds, after one for zero-shot if there is one.

    A fit has `method`, `seed`, `budget`, `images`, `accuracy` and `zero_shot_accuracy`.
    """
    groups: dict[tuple[str, int], dict[int, tuple[float, int]]] = {}
    for fit in fits:
        if fit["zero_shot_accuracy"] is not None:
            groups.setdefault((ZERO_SHOT, 0), {})[fit["seed"]] = (fit["zero_shot_accuracy"], 0)
        groups.setdefault((fit["method"], fit["budget"]), {})[fit["seed"]] = (fit["accuracy"], fit["images"])
    rows = []
    for (method, budget), seeds in groups.items():
        accuracies, images = zip(*seeds.values(), strict=True)
        rows.append(
            {
                "method": method,
                "budget": budget,
                "seeds": list(seeds),
                "accuracy": fmean(accuracies),
                "accuracy_sd": stdev(accuracies) if len(seeds) > 1 else None,
                "images": fmean(images),
                "cost_usd": None if price is None else fmean(images) * price,
            }
        )
    return rows


def plot_accuracy(rows: Sequence[Mapping[str, Any]], path: Path, title: str = "") -> None:
    """Test accuracy against images sent: a line for each `method`, and a level for one that sent none.

    A row has `method`, `images`, `accuracy` as a fraction, and perhaps `accuracy_sd`.
    """
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, PercentFormatter

    figure = Figure(figsize=(7, 4), dpi=150, layout="constrained")
    axes = figure.subplots()
    for number, method in enumerate(dict.fromkeys(row["method"] for row in rows)):
        own = sorted((row for row in rows if row["method"] == method), key=lambda row: row["images"])
        points, colour = [row for row in own if row["images"]], f"C{number}"
        if not points:
            axes.axhline(own[0]["accuracy"], color=colour, linestyle="--", label=method)
            continue
        axes.errorbar(
            [row["images"] for row in points],
            [row["accuracy"] for row in points],
            [row.get("accuracy_sd") or 0.0 for row in points],
            color=colour,
            marker="osD^vPX"[number % 7],
            capsize=3,
            label=method,
        )
    sent = [row["images"] for row in rows if row["images"]] or [1]
    axes.set(xscale="log", xlim=(min(sent) / 2, max(sent) * 2), title=title)
    axes.set(xlabel="Images sent to learn", ylabel="Test accuracy")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(sent) < 100 * min(sent) else (1,)))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1.0))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path)
