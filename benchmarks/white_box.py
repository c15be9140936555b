"""Ceilings that no real provider allows: VP and AR with true gradients, and estimates on unrounded pixels.

DATA holds `train` and `test`. Everything runs in float32, so that no small difference is lost. With true
gradients each image of --budget passes forwards and backwards.
"""

from pathlib import Path
from typing import Any

import click

from blackbox_adapt.cli.options import pairs_option
from blackbox_adapt.comparison.contenders import PAPER_METHODS
from blackbox_adapt.comparison.table import table_rows
from blackbox_adapt.core.pretrained import Checkpoint
from blackbox_adapt.data import class_texts, load_task
from blackbox_adapt.methods import resolve_settings
from blackbox_adapt.settings import Settings

from . import common
from .plain import PlainClip, PlainLoop

#: Each ceiling, and the black-box method whose prompt it trains.
WHITE_BOX = {"white-box-vp": "vp", "white-box-ar": "bar"}


def white_box_settings(name: str, overrides: dict[str, Any]) -> Settings:
    """A true gradient can afford one weight a pixel."""
    values = {"cell": 1, "batch_size": 16, "loss": "cross-entropy", "temperature": 1.0}
    return resolve_settings(WHITE_BOX[name], None, values | overrides)


def train(loop: PlainLoop, name: str, budget: int, step_size: float) -> int:
    """Returns the images that it used."""
    step_images = loop.batch_size if name in WHITE_BOX else loop.step_images
    steps = budget // step_images
    for number in range(steps):
        if name in WHITE_BOX:
            loop.gradient_step(number, steps, step_size)
        else:
            loop.estimated_step(number, steps)
    return steps * step_images


@click.command(help=__doc__)
@common.data_argument
@common.model_option()
@click.option(
    "--method",
    "methods",
    multiple=True,
    type=click.Choice([*WHITE_BOX, *PAPER_METHODS]),
    default=list(WHITE_BOX),
    help="A black-box method runs on unrounded pixels.",
)
@click.option("--budget", default=10_240, show_default=True, help="Images for each run.")
@click.option("--step-size", default=0.1, show_default=True, help="Adam's, for true gradients.")
@click.option("--preset", help="Published settings for the black-box methods.")
@pairs_option("--set", "overrides", help="Change a setting.")
@common.shots_option
@common.seeds_option
def main(
    data: Path,
    model: str,
    methods: tuple[str, ...],
    budget: int,
    step_size: float,
    preset: str | None,
    overrides: dict[str, str],
    shots: int,
    seeds: int,
) -> None:
    size, fits = Checkpoint.find(model).model_input().size, []
    for seed in range(seeds):
        task = load_task(data, size=size, shots=shots, seed=seed)
        if task.test is None:
            raise click.UsageError(f"{data} has no test images.")
        clip = PlainClip(model, class_texts(task.train.classes, common.labels_file(data)))
        for name in methods:
            white = name in WHITE_BOX
            settings = (
                white_box_settings(name, overrides) if white else resolve_settings(name, preset, overrides)
            )
            loop = PlainLoop(clip, task.train, settings, seed)
            fit = {"method": name if white else f"{name}, unrounded", "seed": seed, "budget": budget}
            fit |= {"images": train(loop, name, budget, step_size), "accuracy": loop.accuracy(task.test)}
            click.echo(fit, err=True)
            fits.append(fit | {"test_images": len(task.test)})
    common.print_markdown(
        ["Method", "Test accuracy", "Images"],
        (
            [row["method"], common.accuracy_cell(row), f"{row['images']:,.0f}"]
            for row in table_rows(fits, None)
        ),
    )


if __name__ == "__main__":
    main()
