"""Test accuracies of many fits as table rows, and those rows as a plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from ..core.metrics import wilson_interval
from .contenders import BASELINES, row_title


def table_rows(fits: Sequence[Mapping[str, Any]], price: float | None) -> list[dict[str, Any]]:
    """One row for each method and budget. Of several fits that also share their seed, the first counts.

    A fit has `method`, `seed`, `budget`, `images`, and its `accuracy` on so many `test_images`.
    """
    groups: dict[tuple[str, int], dict[int, Mapping[str, Any]]] = {}
    for fit in fits:
        groups.setdefault((fit["method"], fit["budget"]), {}).setdefault(fit["seed"], fit)
    rows = []
    for (method, budget), seeds in groups.items():
        accuracies, images, tested = (
            [fit[key] for fit in seeds.values()] for key in ("accuracy", "images", "test_images")
        )
        rows.append(
            {
                "method": method,
                "budget": budget,
                "seeds": list(seeds),
                "accuracy": fmean(accuracies),
                # Every seed is scored on the same images, so more seeds do not narrow this.
                "accuracy_interval": wilson_interval(fmean(accuracies) * min(tested), min(tested)),
                "accuracy_sd": stdev(accuracies) if len(seeds) > 1 else None,
                "images": fmean(images),
                "cost_usd": None if price is None and any(images) else fmean(images) * (price or 0.0),
            }
        )
    return rows


def plot_accuracy(rows: Sequence[Mapping[str, Any]], path: Path, title: str = "") -> None:
    """Test accuracy against images sent: a line for each `method`, and a level for a baseline.

    A row has `method`, `images`, `accuracy` as a fraction, and perhaps `accuracy_interval`.
    """
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, PercentFormatter

    figure = Figure(figsize=(7, 4), dpi=150, layout="constrained")
    axes = figure.subplots()
    for number, method in enumerate(dict.fromkeys(row["method"] for row in rows)):
        own = sorted((row for row in rows if row["method"] == method), key=lambda row: row["images"])
        points, colour = [row for row in own if row["images"]], f"C{number}"
        if not points or method in BASELINES:
            axes.axhline(own[0]["accuracy"], color=colour, linestyle="--", label=row_title(method))
            continue
        images, accuracies = ([row[key] for row in points] for key in ("images", "accuracy"))
        axes.plot(images, accuracies, color=colour, marker="osD^vPX"[number % 7], label=method)
        for row in points:
            if interval := row.get("accuracy_interval"):
                axes.plot([row["images"]] * 2, interval, color=colour, marker="_", alpha=0.6)
    sent = [row["images"] for row in rows if row["images"] and row["method"] not in BASELINES] or [1]
    axes.set(xscale="log", xlim=(min(sent) / 2, max(sent) * 2), title=title)
    axes.set(xlabel="Images sent to learn", ylabel="Test accuracy")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(sent) < 100 * min(sent) else (1,)))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1.0))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path)
