"""Accuracy against the share of images sent, with and without teaching.

    python -m benchmarks.routing DATA

No prompt is tried, so that one pass of the model over each set serves every fit. Results are kept in --out as
they come, and the same command continues.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import click
import torch
from torch import Tensor

from blackbox_adapt import fit, load_provider
from blackbox_adapt.core.metrics import accuracy
from blackbox_adapt.encoders.cache import cached_features

from . import common
from .proker import proker
from .replay import ROUTING_SETS, Replay, pair

OTHER_SETS = ("retinopathy", "mnist", "svhn", "neu", "malaria")
FIXED_THRESHOLD = 0.9
SHARES = ["zero-shot", "local encoder", "ProKeR", "send none", "send all", "routed", "sent"]
SHARES += ["fixed threshold", "fixed sent"]


def _label_only(scores: Tensor, labels: list[str], classes: int) -> list[str]:
    return [labels[best] for best in scores[:, :classes].argmax(1).tolist()]


def _top_10(scores: Tensor, labels: list[str], classes: int) -> list[dict[str, float]]:
    best = scores.softmax(1).topk(min(10, len(labels)))
    rows = zip(best.indices.tolist(), best.values.tolist(), strict=True)
    return [{labels[column]: value for column, value in zip(*row, strict=True)} for row in rows]


@dataclass(frozen=True)
class Case:
    shots: int
    taught: bool = False
    #: Every second class has a tenth of its unlabelled images.
    skewed: bool = False
    shorten: Callable[[Tensor, list[str], int], Any] | None = None


CASES = {
    "1 shot": Case(1),
    "2 shots": Case(2),
    "4 shots": Case(4),
    "16 shots": Case(16),
    "4 shots, taught": Case(4, taught=True),
    "4 shots, taught by a skewed pool": Case(4, taught=True, skewed=True),
    "4 shots, taught, label only": Case(4, taught=True, shorten=_label_only),
    "4 shots, taught, top 10": Case(4, taught=True, shorten=_top_10),
}


def measure(replay: Replay, case: Case, seed: int, encoder: str | None) -> dict[str, Any]:
    shots, rest = replay.draw(case.shots, seed)
    if case.skewed:
        rest = [
            row for place, row in enumerate(rest) if replay.train.targets[row] % 2 == 0 or place % 10 == 0
        ]
    classes, shorten, test = len(replay.train.classes), case.shorten, replay.test
    provider = replay.provider(shorten and (lambda scores, labels: shorten(scores, labels, classes)))
    adapter = fit(
        provider,
        pair(replay.train.take(shots)),
        test=pair(test),
        unlabelled=list(replay.train.pixels[rest].numpy()) if case.taught else None,
        labels=replay.texts,
        method="none",
        encoder=encoder,
        seed=seed,
    )
    results, record = adapter.results, adapter.manifest.provider
    assert record is not None
    features = cached_features(adapter.encoder, test.pixels)
    local = adapter.probabilities(features)
    replies: Any = provider.predict(test.pixels)
    if shorten is _label_only:
        replies = [{label: 1.0} for label in replies]
    everything, unsure = (
        adapter.probabilities(features, record.space(replies)),
        local.amax(1) < FIXED_THRESHOLD,
    )
    return {
        "zero-shot": results["zero_shot_accuracy"],
        "local encoder": results["parts"]["local"]["test"],
        "send none": accuracy(local, test.targets),
        "send all": accuracy(everything, test.targets),
        "routed": results["accuracy"],
        "sent": results["share_sent"],
        "fixed threshold": accuracy(torch.where(unsure[:, None], everything, local), test.targets),
        "fixed sent": float(unsure.float().mean()),
        "images": results["images_sent"],
    }


def _rows(runs: list[dict[str, Any]]) -> Iterator[list[str]]:
    def row(case: str, name: str, chosen: list[dict[str, Any]]) -> list[str]:
        shares: Iterator[list[Any]] = ([run.get(key) for run in chosen] for key in SHARES)
        means = ["-" if None in values else f"{100 * fmean(values):.1f}" for values in shares]
        broken = sum(run["send all"] - run["routed"] > 0.005 for run in chosen)
        images = fmean(run["images"] for run in chosen)
        return [case, name, *means, f"{images:.0f}", f"{broken} of {len(chosen)}"]

    for case in CASES:
        of_case = [run for run in runs if run["case"] == case]
        for name in dict.fromkeys(run["set"] for run in of_case):
            yield row(case, name, [run for run in of_case if run["set"] == name])
        if routing := [run for run in of_case if run["set"] in ROUTING_SETS]:
            yield row(case, "**routing sets**", routing)


@click.command(help=__doc__)
@common.data_argument
@click.option("--sets", default=",".join(ROUTING_SETS + OTHER_SETS), show_default=True)
@click.option("--proker/--no-proker", "with_proker", default=True, help="It takes another pass of the model.")
@common.seeds_option
@common.model_option()
@common.encoder_option
@common.out_option("routing.jsonl")
def main(
    data: Path, sets: str, with_proker: bool, seeds: int, model: str, encoder: str | None, out: Path
) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    stored = map(json.loads, out.read_text().splitlines() if out.exists() else [])
    runs = {(run["set"], run["case"], run["seed"]): run for run in stored}
    provider = load_provider("local-clip", model=model)
    for name in sets.split(","):
        replay, routing_set = Replay.of(data / name, provider), name in ROUTING_SETS
        for (title, case), seed in product(CASES.items(), range(seeds)):
            if (case.skewed or case.shorten) and not routing_set:
                continue
            if (key := (name, title, seed)) not in runs:
                runs[key] = {"set": name, "case": title, "seed": seed} | measure(replay, case, seed, encoder)
                with out.open("a") as file:
                    file.write(json.dumps(runs[key]) + "\n")
            if with_proker and routing_set and not case.taught:
                runs[key]["ProKeR"] = proker(replay, replay.draw(case.shots, seed)[0], case.shots)
    common.print_markdown(["case", "set", *SHARES, "images", "lost over 0.5"], _rows(list(runs.values())))


if __name__ == "__main__":
    main()
