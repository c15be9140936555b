"""What `--abstain-below 0.5` lets through: images of the other sets, and of classes that were left out.

python -m benchmarks.unfamiliar DATA
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import click
import torch
from torch import Tensor

from blackbox_adapt import Adapter, fit, load_provider
from blackbox_adapt.encoders.cache import cached_features

from . import common
from .replay import ROUTING_SETS, Replay, pair

THRESHOLD = 0.5
COLUMNS = ["Set", "Familiar kept", "Foreign accepted", "Left-out classes accepted"]
COLUMNS += [f"{column}, with two classes" for column in COLUMNS[1:3]]


def accepted(adapter: Adapter, replay: Replay, pixels: Tensor) -> Tensor:
    """As `predict` decides. The model is spared the images that no reply could lift to the threshold."""
    features, route = cached_features(adapter.encoder, pixels), adapter.manifest.route
    probabilities = adapter.probabilities(features)
    if route and (sent := route.unsure(probabilities) & (probabilities.sum(1) >= THRESHOLD)).any():
        probabilities[sent] = adapter.probabilities(features[sent], replay.ask(pixels[sent]))
    return probabilities.amax(1) >= THRESHOLD


def measure(replay: Replay, foreign: Tensor, shots: int, seed: int, encoder: str | None) -> list[float]:
    def rates(classes: int) -> list[float]:
        rows = [row for row in replay.draw(shots, seed)[0] if replay.train.targets[row] < classes]
        options = {"labels": replay.texts, "method": "none", "encoder": encoder, "seed": seed}
        adapter = fit(replay.provider(), pair(replay.train.take(rows)), **options)
        known = replay.test.targets < classes
        answers = accepted(adapter, replay, replay.test.pixels)
        answered_before = accepted(replace(adapter, familiarity=None), replay, replay.test.pixels[known])
        shares = answers[known][answered_before], accepted(adapter, replay, foreign), answers[~known]
        return [float(each.float().mean()) for each in shares]

    classes = len(replay.train.classes)
    return [*rates(classes)[:2], rates((classes + 1) // 2)[2], *rates(2)[:2]]


@click.command(help=__doc__)
@common.data_argument
@click.option("--sets", default=",".join(ROUTING_SETS), show_default=True)
@click.option("--foreign", default=60, show_default=True, help="Test images to take from each other set.")
@common.shots_option
@common.seeds_option
@common.model_option()
@common.encoder_option
def main(
    data: Path, sets: str, foreign: int, shots: int, seeds: int, model: str, encoder: str | None
) -> None:
    provider = load_provider("local-clip", model=model)
    replays = {name: Replay.of(data / name, provider) for name in sets.split(",")}
    samples = {name: each.test.pixels[:: max(1, len(each.test) // foreign)] for name, each in replays.items()}

    def rows() -> Iterator[tuple[str, list[float]]]:
        means = []
        for name, replay in replays.items():
            others = torch.cat([sample for other, sample in samples.items() if other != name])
            runs = [measure(replay, others, shots, seed, encoder) for seed in range(seeds)]
            means.append(list(map(fmean, zip(*runs, strict=True))))
            yield name, means[-1]
        yield "**mean**", list(map(fmean, zip(*means, strict=True)))

    common.print_markdown(COLUMNS, ([name, *(f"{100 * each:.1f}" for each in row)] for name, row in rows()))


if __name__ == "__main__":
    main()
