"""How fast `predict` is on real photographs, beside transformers in the same run, and what int8 costs it.

DATA holds the routing sets. Adapters are kept in --out, so that a second run can time them with fewer of the
CPU's instructions. Loading a model is never timed, and no reply comes from the cache.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch

from blackbox_adapt import Adapter, fit
from blackbox_adapt.core.pretrained import best_device
from blackbox_adapt.data import class_texts, load_labelled

from . import common
from .replay import ROUTING_SETS
from .speed import seconds

_BATCH = 8


def fitted(folder: Path, out: Path, model: str, **options: Any) -> Adapter:
    if not (out / "adapter.json").exists():
        labels = common.labels_file(folder)
        fit(common.clip(model), folder / "train", labels=labels, method="none", out=out, **options)
    return Adapter.load(out, common.clip(model))


def sample(folder: Path, count: int) -> list[Path]:
    paths = sorted(folder.glob("test/*/*"))
    return [paths[row] for row in np.random.default_rng(0).permutation(len(paths))[:count]]


def against_float32(adapter: Adapter, paths: list[Path]) -> torch.Tensor:
    """A row an image: right in float32, right as `predict` runs, the same class, and the largest change."""
    data = paths, [path.parent.name for path in paths]
    images, _ = load_labelled(data, classes=adapter.classes, size=adapter.manifest.size)
    exact, quick = (
        adapter.probabilities(adapter.encoder.extract(images.pixels, exact=exact)) for exact in (True, False)
    )
    pairs = (
        (exact.argmax(1), images.targets),
        (quick.argmax(1), images.targets),
        (exact.argmax(1), quick.argmax(1)),
    )
    return torch.stack([*((one == other).float() for one, other in pairs), (exact - quick).abs().amax(1)], 1)


def print_accuracy(tables: dict[str, torch.Tensor]) -> None:
    tables["**all**"] = torch.cat(list(tables.values()))
    common.print_markdown(
        ["Set", "Images", "In float32", "As `predict` runs", "Same class", "Mean change of probability"],
        (
            [name, str(len(rows)), *(f"{100 * share:.1f}" for share in rows.mean(0))]
            for name, rows in tables.items()
        ),
    )


@click.command(help=__doc__)
@common.data_argument
@click.argument("sets", nargs=-1)
@common.model_option()
@common.encoder_option
@common.shots_option
@common.out_option("prediction")
@click.option("--images", default=128, show_default=True, help="Of each set, to time `predict` on.")
@click.option("--baseline-images", default=16, show_default=True, help="The same for transformers.")
@click.option("--accuracy", is_flag=True, help="Time nothing, and compare the accuracy with float32's.")
def main(data: Path, sets: tuple[str, ...], model: str, out: Path, accuracy: bool, **given: Any) -> None:
    images, few = given.pop("images"), given.pop("baseline_images")
    adapters = {name: fitted(data / name, out / name, model, **given) for name in sets or ROUTING_SETS}
    if accuracy:
        print_accuracy(
            {name: against_float32(each, sample(data / name, images)) for name, each in adapters.items()}
        )
        return

    from transformers import AutoModel, pipeline

    zero_shot = pipeline("zero-shot-image-classification", model=model, device=best_device())
    first = next(iter(adapters.values()))
    backbone = AutoModel.from_pretrained(first.encoder.spec.name, dtype=torch.float32).to(best_device())
    forward = torch.no_grad()(lambda inputs: [backbone(pixel_values=batch) for batch in inputs.split(_BATCH)])
    inputs = torch.randn(few, 3, first.encoder.model_input.size, first.encoder.model_input.size)
    forward(inputs := inputs.to(best_device()))
    totals = []

    def row(name: str, each: np.ndarray) -> list[str]:
        """From the seconds that an image takes."""
        local, plain, routed, piped = 1 / each
        speeds = [f"{speed:.1f}" for speed in (local, plain, routed, piped)]
        return [name, *speeds[:2], f"{local / plain:.1f}", *speeds[2:], f"{routed / piped:.1f}"]

    def rows() -> Iterator[list[str]]:
        for name, adapter in adapters.items():
            adapter = replace(adapter, encoder=first.encoder)
            *paths, spare = sample(data / name, images + 1)
            texts = class_texts(adapter.classes, common.labels_file(data / name))
            piped = partial(zero_shot, candidate_labels=texts, hypothesis_template="{}", batch_size=_BATCH)
            adapter.predict([spare], send="all")
            times = [
                seconds(partial(adapter.predict, send="none"), paths) / len(paths),
                seconds(forward, inputs) / few,
                seconds(adapter.predict, paths) / len(paths),
                seconds(piped, list(map(str, paths[:few]))) / len(paths[:few]),
            ]
            totals.append(times)
            yield row(name, np.array(times))
        yield row("**all**", np.mean(totals, 0))

    columns = ["Set", "`--send none`", "The encoder in float32", "Ratio", "Routed", "The pipeline", "Ratio"]
    with common.empty_cache():
        common.print_markdown(columns, rows())


if __name__ == "__main__":
    main()
