"""Suspect labels and `suggest`, on the data sets in the folder DATA."""

import random
import resource
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import click

from blackbox_adapt import Adapter, fit, load_provider, suggest
from blackbox_adapt.data import load_task

from . import common

Pairs = list[tuple[str, str]]


def labelled_files(folder: Path) -> Pairs:
    return [(str(path), path.parent.name) for path in sorted(folder.glob("*/*"))]


def fitted(provider: Any, folder: Path, pairs: Pairs, **options: Any) -> Adapter:
    """The readout without a prompt. A class that no pair has is unknown to it, as it would be to its user."""
    return fit(provider, pairs, labels=common.labels_file(folder), method="none", **options)


def with_means(rows: Iterator[tuple[str, list[float]]], formats: Sequence[str]) -> Iterator[list[str]]:
    seen = []
    for name, figures in rows:
        seen.append(figures)
        yield [name, *map(format, figures, formats)]
    yield ["**mean**", *map(format, map(fmean, zip(*seen, strict=True)), formats)]


def set_options(command: Any) -> Any:
    names = click.argument("sets", nargs=-1, required=True)
    return common.data_argument(
        names(common.model_option()(common.encoder_option(common.seeds_option(command))))
    )


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@set_options
@common.shots_option
def suspects(data: Path, sets: list[str], model: str, encoder: str | None, seeds: int, shots: int) -> None:
    """Fit with the labels as they are, then with a tenth of them changed to another class at random."""
    provider = load_provider("local-clip", model=model)

    def trial(folder: Path, seed: int) -> list[float]:
        train, draw = load_task(folder / "train", size=8, shots=shots, seed=seed).train, random.Random(seed)
        labels = {
            name: train.classes[target] for name, target in zip(train.names, train.targets, strict=True)
        }
        flipped = draw.sample(train.names, max(1, round(len(train) / 10)))
        wrong = {
            name: draw.choice([each for each in train.classes if each != labels[name]]) for name in flipped
        }
        clean, named = (
            fitted(provider, folder, list(each.items()), encoder=encoder).results["suspect_labels"]
            for each in (labels, labels | wrong)
        )
        first, found = (len(wrong.keys() & set(each)) / len(wrong) for each in (named[: len(wrong)], named))
        return [len(train), len(clean), len(named), first, found]

    def figures(name: str) -> tuple[str, list[float]]:
        return name, list(map(fmean, zip(*(trial(data / name, seed) for seed in range(seeds)), strict=True)))

    common.print_markdown(
        [
            "Set",
            "Images",
            "Named, labels unchanged",
            "Named, a tenth flipped",
            "Flips in the worst-ranked tenth",
            "Flips named",
        ],
        with_means(map(figures, sets), [".0f", ".1f", ".1f", ".1%", ".1%"]),
    )


@main.command()
@set_options
@click.option("--labels-a-class", default=4, show_default=True, help="On average.")
def picks(
    data: Path, sets: list[str], model: str, encoder: str | None, seeds: int, labels_a_class: int
) -> None:
    """Test accuracy after labelling random or suggested images of `train`, from nothing and from one shot."""
    provider = load_provider("local-clip", model=model)

    def trial(folder: Path, test: Pairs, seed: int) -> list[float]:
        # `suggest` draws nothing at random from so few images, so each seed gets its own pool.
        files = labelled_files(folder / "train")
        pool = random.Random(seed).sample(files, len(files) * 4 // 5)
        shots = list({label: (path, label) for path, label in pool}.values())
        accuracies = []
        for known in ([], shots):
            count, others = (
                labels_a_class * len(shots) - len(known),
                [each for each in pool if each not in known],
            )
            chosen = suggest([path for path, _ in others], count, data=known or None, encoder=encoder)
            for new in (others[:count], [others[each.index] for each in chosen]):
                classes = {label for _, label in known + new}
                # The test images of a class that was never labelled all count as wrong.
                answerable = [each for each in test if each[1] in classes]
                adapter = fitted(provider, folder, known + new, test=answerable, encoder=encoder)
                accuracies.append(adapter.results["accuracy"] * len(answerable) / len(test))
        return accuracies

    def figures(name: str) -> tuple[str, list[float]]:
        test = labelled_files(data / name / "test")
        return name, list(
            map(fmean, zip(*(trial(data / name, test, seed) for seed in range(seeds)), strict=True))
        )

    common.print_markdown(
        ["Set", "Random", "Suggested", "One shot, then random", "One shot, then suggested"],
        with_means(map(figures, sets), [".1%"] * 4),
    )


@main.command()
@common.encoder_option
@click.option("--files", default=100_000, show_default=True)
@click.option("--count", default=100, show_default=True)
def scale(encoder: str | None, files: int, count: int) -> None:
    """The processor time and peak memory of `bbadapt suggest` on a large folder, with nothing cached."""
    with common.empty_cache() as folder:
        common.write_jpegs(folder / "images", files, (160, 120))
        words = ["suggest", folder / "images", "--count", count, "--out", folder / "next.csv"]
        words += ["--encoder", encoder] if encoder else []
        subprocess.run(
            [sys.executable, "-m", "blackbox_adapt", *map(str, words)], check=True, stdout=sys.stderr
        )
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    common.print_markdown(
        ["Files", "Processor time", "Peak memory"],
        [[f"{files:,}", f"{used.ru_utime + used.ru_stime:.0f} s", f"{used.ru_maxrss / 1024:,.0f} MB"]],
    )


if __name__ == "__main__":
    main()
