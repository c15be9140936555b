"""BlackVIP's main comparison (Table 3 of its paper) with the published settings, beside its figures.

Each folder in DATA that is named after one of the paper's data sets is run. It holds `train`, `test` and
perhaps `labels.csv`. Unlike the paper's, the images are rounded to 8 bits, which erases most of BAR's
published perturbation; `benchmarks.white_box --method bar --preset NAME` leaves them unrounded.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from blackbox_adapt import Provider, load_provider
from blackbox_adapt.cli.display import progress_bar
from blackbox_adapt.comparison.contenders import ZERO_SHOT
from blackbox_adapt.comparison.planning import Comparison, plan_comparison
from blackbox_adapt.methods import resolve_settings
from blackbox_adapt.methods.components import make_optimiser

from . import common

COLUMNS = (ZERO_SHOT, "bar", "vp", "blackvip")
#: Accuracy in percent with CLIP ViT-B/16: 16 shots, the mean of three runs.
PAPER = {
    "caltech101": (92.9, 93.8, 89.4, 93.7),
    "oxford_pets": (89.1, 88.6, 87.1, 89.7),
    "stanford_cars": (65.2, 63.0, 56.6, 65.6),
    "oxford_flowers": (71.3, 71.2, 67.0, 70.6),
    "food101": (86.1, 84.5, 80.4, 86.6),
    "fgvc_aircraft": (24.8, 24.5, 23.8, 25.0),
    "sun397": (62.6, 62.4, 61.2, 64.7),
    "dtd": (44.7, 47.0, 44.5, 45.2),
    "svhn": (18.1, 34.9, 29.3, 44.3),
    "eurosat": (47.9, 77.2, 70.9, 73.1),
    "resisc45": (57.8, 65.3, 61.3, 64.5),
    "clevr": (14.5, 18.7, 25.8, 36.8),
    "ucf101": (66.8, 64.2, 64.6, 69.1),
    "imagenet": (66.7, 64.6, 62.3, 67.1),
}
#: More than a local provider's passes and reserve need beyond the training images themselves.
_SLACK = 1000


def published_budget(preset: str, images: int) -> int:
    """Enough for the dearest method to finish its published epochs; each stops after its own."""
    settings = resolve_settings("blackvip", preset)
    assert settings.epochs is not None
    epoch = max(1, images // settings.batch_size) * min(images, settings.batch_size)
    return settings.epochs * epoch * make_optimiser(settings).points + 2 * images + _SLACK


def plan(provider: Provider, data: Path, budget: int | None, **options: Any) -> Comparison:
    options |= {"labels": common.labels_file(data), "preset": data.name, "methods": COLUMNS[1:]}
    if budget is None:
        one_fit: dict[str, Any] = {"methods": ["vp"], "seeds": [0], "out": None}
        sized = plan_comparison(provider, data, **options | one_fit)
        budget = published_budget(data.name, sized.runs[0].plan.clean_pass)
    return plan_comparison(provider, data, budget=budget, **options)


def rows(name: str, comparison: Comparison) -> Iterator[list[str]]:
    with progress_bar() as show:
        results = comparison.run(on_progress=show)
    for row in results["rows"]:
        if row["method"] not in COLUMNS:
            continue
        paper = PAPER[name][COLUMNS.index(row["method"])]
        yield [name, row["method"], common.accuracy_cell(row), f"{row['images']:,.0f}", f"{paper}%"]


@click.command(help=f"{__doc__}\nThe names: {', '.join(PAPER)}.")
@common.data_argument
@common.model_option(common.PAPER_MODEL)
@common.encoder_option
@click.option("--only", multiple=True, type=click.Choice(list(PAPER)), metavar="NAME", help="A data set.")
@click.option("--budget", type=int, help="Images for each fit. [default: the published epochs]")
@click.option("--size", type=int, help="The side of the images sent.")
@click.option("--dry-run", is_flag=True, help="Check everything and count the images.")
@common.shots_option
@common.seeds_option
@common.out_option("paper")
def main(
    data: Path, model: str, only: tuple[str, ...], dry_run: bool, seeds: int, out: Path, **options: Any
) -> None:
    if not (names := [name for name in only or PAPER if (data / name).is_dir()]):
        raise click.UsageError(f"{data} has no folder named {' or '.join(only or PAPER)}.")
    provider = load_provider("local-clip", model=model)
    plans = {
        name: plan(provider, data / name, seeds=range(seeds), out=out / name, **options) for name in names
    }
    for name, comparison in plans.items():
        click.echo(f"{name}: at most {comparison.images_left:,} more images.", err=not dry_run)
    if not dry_run:
        common.print_markdown(
            ["Data set", "Method", "Test accuracy", "Images", "Paper"],
            (row for name, comparison in plans.items() for row in rows(name, comparison)),
        )


if __name__ == "__main__":
    main()
