"""Ceilings that no real provider allows: the programs of VP and BAR, trained with true gradients.

DATA holds `train` and `test`. Each image of --budget passes forwards and backwards. As in
benchmarks.baselines, `vp`'s frame is for --model, and `bar`'s program for --classifier.
"""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import click

from blackbox_adapt.cli.options import pairs_option
from blackbox_adapt.core.metrics import accuracy
from blackbox_adapt.data import class_texts, load_task
from blackbox_adapt.methods import resolve_settings
from blackbox_adapt.settings import Settings

from . import common
from .plain import PlainClassifier, PlainClip, PlainLoop, autocast

#: Each ceiling, and the black-box method whose prompt it trains.
WHITE_BOX = {"white-box-vp": "vp", "white-box-ar": "bar"}
#: How often the labels are assigned in a run.
_ASSIGNMENTS = 4


def white_box_settings(name: str, overrides: dict[str, Any]) -> Settings:
    """A true gradient can afford one weight a pixel."""
    values = {"cell": 1, "batch_size": 16, "loss": "cross-entropy", "temperature": 1.0}
    return resolve_settings(WHITE_BOX[name], None, values | overrides)


def train(loop: PlainLoop, budget: int, step_size: float) -> None:
    steps = budget // loop.batch_size
    for number in range(steps):
        with autocast():
            if isinstance(loop.model, PlainClassifier) and number % -(-steps // _ASSIGNMENTS) == 0:
                loop.model.assign(loop)
            loop.gradient_step(number, steps, step_size)


@click.command(help=__doc__)
@common.data_argument
@common.model_option()
@common.classifier_option
@click.option(
    "--method", "methods", multiple=True, type=click.Choice(list(WHITE_BOX)), default=list(WHITE_BOX)
)
@click.option("--budget", default=1600, show_default=True, help="Images for each run.")
@click.option("--step-size", default=0.1, show_default=True, help="Adam's.")
@pairs_option("--set", "overrides", help="Change a setting, such as cell.")
@common.shots_option
@common.seeds_option
def main(data: Path, methods: tuple[str, ...], overrides: dict[str, str], seeds: int, **given: Any) -> None:
    def rows() -> Iterator[list[str]]:
        for name in methods:
            shares = []
            classes = sorted(folder.name for folder in data.glob("train/*/"))
            for seed in range(seeds):
                if WHITE_BOX[name] == "bar":
                    model: PlainClip | PlainClassifier = PlainClassifier(given["classifier"])
                else:
                    model = PlainClip(given["model"], class_texts(classes, common.labels_file(data)))
                task = load_task(data, size=model.model_input.size, shots=given["shots"], seed=seed)
                if task.test is None or task.train.classes != classes:
                    raise click.UsageError(f"{data} needs train/ and test/, with a folder for each class.")
                loop = PlainLoop(model, task.train, white_box_settings(name, overrides), seed)
                train(loop, given["budget"], given["step_size"])
                with autocast():
                    shares.append(accuracy(loop.logits(task.test), task.test.targets))
            weights = sum(each.numel() for each in loop.prompt.parameters())
            yield [name, f"{weights:,}", f"{100 * fmean(shares):.1f}"]

    common.print_markdown(["Method", "Weights", "Test accuracy"], rows())


if __name__ == "__main__":
    main()
