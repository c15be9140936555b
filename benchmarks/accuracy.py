"""The default method's accuracy for the images that it sends, as a table and a plot.

DATA holds eurosat, mnist, svhn, neu and malaria, each with train/, test/ and labels.csv.
Finished fits are read back from --out, so rows can be run in parts and in parallel.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import click

from blackbox_adapt import fit
from blackbox_adapt.comparison.table import plot_accuracy
from blackbox_adapt.core.wording import PART_NAMES

from . import common
from .synthetic import SETS as SYNTHETIC
from .synthetic import generate

SETS = ("eurosat", "mnist", "svhn", "neu", "malaria")


@dataclass(frozen=True)
class Row:
    budget: int
    sets: tuple[str, ...] = SETS
    options: dict[str, Any] = field(default_factory=dict)
    top_10: bool = False


ROWS = {
    "default-2560": Row(2560),
    "prompt-only-2560": Row(2560, options={"prompt_only": True}),
    "loc-mnist-2560": Row(2560, ("loc-1",)),
    "biased-mnist-2560": Row(2560, ("biased-0.9",)),
    "top-10-2560": Row(2560, top_10=True),
}


@click.command(help=__doc__)
@common.data_argument
@common.model_option()
@common.classifier_option
@common.encoder_option
@common.shots_option
@common.seeds_option
@common.out_option("accuracy")
@click.option("--row", "rows", type=click.Choice(list(ROWS)), multiple=True, help="Only these rows.")
@click.option("--only", multiple=True, metavar="SET", help="Only these data sets.")
def main(
    data: Path,
    model: str,
    classifier: str,
    seeds: int,
    out: Path,
    rows: tuple[str, ...],
    only: tuple[str, ...],
    **options: Any,
) -> None:
    def results(name: str, dataset: str, seed: int) -> dict[str, Any]:
        row, folder, source = ROWS[name], out / f"{name}-{dataset}-seed{seed}", data / dataset
        if (folder / "report.html").exists():
            return json.loads((folder / "adapter.json").read_bytes())["results"]
        if dataset in SYNTHETIC:
            source = generate(data / "mnist", out / dataset, dataset)
        chosen = common.classifier(classifier, 10) if row.top_10 else common.clip(model)
        labels = common.labels_file(source)
        return fit(
            chosen, source, labels=labels, budget=row.budget, seed=seed, out=folder, **row.options, **options
        ).results

    points: list[dict[str, Any]] = []

    def lines() -> Iterator[list[str]]:
        for name in rows or ROWS:
            fits = []
            for dataset in [each for each in ROWS[name].sets if not only or each in only]:
                own = [results(name, dataset, seed) for seed in range(seeds)]
                fits += own
                yield [name, dataset, *_cells(own)]
            if len(fits) > seeds:
                yield [name, "**mean**", *_cells(fits)]
                points.extend(_points(name, fits))

    columns = ["Run", "Set", "Images", *PART_NAMES.values(), "Calibration error"]
    common.print_markdown(columns, lines())
    if points:
        plot_accuracy(points, out / "accuracy.png", "Mean over the data sets")


def _mean(fits: list[dict[str, Any]], part: str) -> float | None:
    """A fit that kept no prompt sends the image as it is, which is zero-shot."""
    found = [
        each["parts"].get(part) or (part == "prompt" and each["parts"].get("zero_shot")) for each in fits
    ]
    return fmean(each["test"] for each in found) if all(found) else None


def _cells(fits: list[dict[str, Any]]) -> list[str]:
    shares = [_mean(fits, part) for part in PART_NAMES] + [
        fmean(each["test"]["calibration_error"] for each in fits)
    ]
    images = fmean(each["images_used"] for each in fits)
    return [f"{images:,.0f}", *("-" if share is None else f"{100 * share:.1f}" for share in shares)]


def _points(name: str, fits: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    method = name.rpartition("-")[0]
    if (readout := _mean(fits, "readout")) is not None:
        yield {
            "method": method,
            "images": fmean(each["plan"]["clean_pass"] for each in fits),
            "accuracy": readout,
        }
    yield {
        "method": method,
        "images": fmean(each["images_used"] for each in fits),
        "accuracy": _mean(fits, "adapter"),
    }
    if method == "default":
        for part in ("zero_shot", "local"):
            if (level := _mean(fits, part)) is not None:
                yield {"method": PART_NAMES[part].lower(), "images": 0, "accuracy": level}


if __name__ == "__main__":
    main()
