"""The papers' methods with their defaults, beside the same method before its steps.

A task is METHOD:SET, where DATA/SET has train/, test/ and labels.csv. `bar` calls --classifier and the others
--model. Finished fits are read from --out.
"""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import click
import numpy as np

from blackbox_adapt import Adapter, fit

from . import common

TASKS = ("blackvip:eurosat", "vp:eurosat", "bar:mnist", "bar:retinopathy")
#: The fewest steps, too short to change anything.
UNTRAINED = {"epochs": 1, "step_size": 1e-12, "directions": 1}


def right(adapter: Adapter, data: Path) -> np.ndarray:
    """For each test image, whether the adapter gives its class."""
    test = adapter.load_test(data)
    with adapter.predictor() as predictor:
        return (predictor.probabilities(predictor.observe_all(test.pixels)).argmax(1) == test.targets).numpy()


def cell(runs: np.ndarray) -> str:
    shares = runs.mean(1).tolist()
    each = f" ({', '.join(f'{100 * share:.1f}' for share in shares)})" if len(set(shares)) > 1 else ""
    return f"{100 * fmean(shares):.1f}{each}"


@click.command(help=__doc__)
@common.data_argument
@click.argument("tasks", nargs=-1)
@common.model_option()
@common.classifier_option
@click.option("--top-k", type=int, help="Cut the classifier's replies to its best labels.")
@click.option("--budget", default=10_240, show_default=True, help="Images for each fit.")
@common.shots_option
@common.seeds_option
@common.out_option("baselines")
def main(data: Path, tasks: tuple[str, ...], seeds: int, out: Path, **given: Any) -> None:
    def answers(method: str, name: str, seed: int) -> list[np.ndarray]:
        folder = out / f"{method}-{name}-{given['budget']}-top{given['top_k']}-seed{seed}"
        options = {key: given[key] for key in ("budget", "shots")} | {"method": method, "seed": seed}
        if method == "bar":
            provider, before = common.classifier(given["classifier"], given["top_k"]), UNTRAINED
        else:
            # These start from the untouched image.
            provider, before = common.clip(given["model"]), {"prompt": "none", "encoder": "none"}
            options["labels"] = common.labels_file(data / name)
        adapters = (
            fit(provider, data / name / "train", settings=settings, out=folder / part, **options)
            for part, settings in {"before": before, "after": {}}.items()
        )
        return [right(adapter, data / name / "test") for adapter in adapters]

    def rows() -> Iterator[list[str]]:
        for method, name in (task.split(":") for task in tasks or TASKS):
            before, after = np.array([answers(method, name, seed) for seed in range(seeds)], float).swapaxes(
                0, 1
            )
            # The seeds share their test images, so each image counts once.
            gains = 100 * (after - before).mean(0)
            gain = f"{gains.mean():+.1f} ± {gains.std() / len(gains) ** 0.5:.1f}"
            yield [f"`{method}` on `{name}`", cell(before), cell(after), gain]

    common.print_markdown(["Run", "Before the steps", "After them", "Gain and its standard error"], rows())


if __name__ == "__main__":
    main()
