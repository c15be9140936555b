"""What the default prompt regains from a camera's faults, and what it spends where there is none.

A case is SET, SET:FAULT or SET:FAULT+FAULT, where DATA/SET has train/, test/ and labels.csv, and the faults
are those of benchmarks.faults. Each finished fit is kept in --out, so the command can be repeated.
"""

import json
import zlib
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import click
import numpy as np

from blackbox_adapt import fit
from blackbox_adapt.corrections import Correction
from blackbox_adapt.fitting.stages.correction import CorrectAndSteer
from blackbox_adapt.fitting.training.search import Search
from blackbox_adapt.proposals import Proposer

from . import common, faults

FAULTS = ("cluttered", "striped", "dark", "negative", "upside-down")
CASES = [f"{name}:{fault}" for name, fault in product(("food10", "dtd10"), FAULTS)]


def _first_proposal(search: Search) -> tuple[Correction, Correction]:
    training = search.training.take(search.splits.learn)
    proposer = Proposer(training.images.pixels, training.labels, training.encoder.glance)
    return next(iter(proposer.repairs()), Correction()), Correction()


#: `fit`'s options, and for an ablation the change to the method.
RUNS: dict[str, tuple[dict[str, Any], Any]] = {
    "default": ({}, nullcontext()),
    "prompt-only": ({"prompt_only": True}, nullcontext()),
    "blackvip": ({"method": "blackvip"}, nullcontext()),
    "zero-shot": ({"method": "none", "encoder": "none"}, nullcontext()),
    "no-race": ({"prompt_only": True}, patch.object(Search, "run", _first_proposal)),
    "always-steps": ({}, patch.object(CorrectAndSteer, "_can_steer", lambda *_: True)),
}


def draw(folder: Path, fault: str, per_class: int, seed: int) -> tuple[list[Any], list[str]]:
    """Images and their labels. An image's fault does not depend on the seed."""
    random, everything = np.random.default_rng(seed), sorted(folder.glob("*/*"))
    paths = []
    for each in sorted(folder.glob("*/")):
        members = sorted(each.iterdir())
        paths += [members[row] for row in random.permutation(len(members))[:per_class]]
    images = [
        faults.spoil(faults.read(path), fault, zlib.crc32(path.name.encode()), everything) if fault else path
        for path in paths
    ]
    return images, [path.parent.name for path in paths]


@click.command(help=__doc__)
@common.data_argument
@click.argument("cases", nargs=-1)
@common.model_option()
@common.classifier_option
@common.encoder_option
@common.shots_option
@common.seeds_option
@common.out_option("prompts")
@click.option(
    "--run", "runs", type=click.Choice(list(RUNS)), multiple=True, default=["default", "prompt-only"]
)
@click.option("--budget", default=1280, show_default=True)
@click.option(
    "--test-images", default=150, show_default=True, help="About this many, evenly over the classes."
)
@click.option("--top-10", is_flag=True, help="Call --classifier, cut to ten labels, in place of --model.")
def main(
    data: Path, cases: tuple[str, ...], runs: tuple[str, ...], seeds: int, out: Path, **given: Any
) -> None:
    out.mkdir(parents=True, exist_ok=True)

    def results(case: str, run: str, seed: int) -> dict[str, Any]:
        name, _, fault = case.partition(":")
        file = out / f"{name}-{fault}-{run}-{given['budget']}{'-top-10' * given['top_10']}-seed{seed}.json"
        if not file.exists():
            folder, (options, change) = data / name, RUNS[run]
            per_class = -(-given["test_images"] // len(list(folder.glob("test/*/"))))
            with change:
                adapter = fit(
                    common.classifier(given["classifier"], 10)
                    if given["top_10"]
                    else common.clip(given["model"]),
                    draw(folder / "train", fault, given["shots"], seed),
                    test=draw(folder / "test", fault, per_class, 0),
                    labels=common.labels_file(folder),
                    budget=given["budget"],
                    seed=seed,
                    **{"encoder": given["encoder"]} | options,
                )
            file.write_text(json.dumps(adapter.results))
        return json.loads(file.read_text())

    totals = {run: np.zeros(2) for run in runs}

    def lines() -> Iterator[list[str]]:
        for case, run in product(cases or CASES, runs):
            fits = [results(case, run, seed) for seed in range(seeds)]
            clean = results(case.partition(":")[0], "zero-shot", 0)["zero_shot_accuracy"]
            faulty, accuracy = fits[0]["zero_shot_accuracy"], fmean(each["accuracy"] for each in fits)
            if clean is not None and ":" in case:
                totals[run] += accuracy - faulty, clean - faulty
            images = fmean(each["images_used"] - each["plan"]["clean_pass"] for each in fits)
            cells = ["-" if share is None else f"{100 * share:.1f}" for share in (clean, faulty, accuracy)]
            yield [case, run, *cells, f"{images:,.0f}", "; ".join(fits[0]["moves"])]

    columns = ["Case", "Run", "Clean zero-shot", "Zero-shot", "The adapter", "Images after the clean pass"]
    common.print_markdown([*columns, "The first seed's prompt"], lines())
    for run, (regained, lost) in totals.items():
        if lost > 0:
            click.echo(
                f"{run} regained {100 * regained:.1f} of {100 * lost:.1f} points: {regained / lost:.0%}"
            )


if __name__ == "__main__":
    main()
