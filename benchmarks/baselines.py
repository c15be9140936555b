"""The papers' methods with their defaults, beside the same label mapping without a prompt.

DATA holds eurosat and malaria, each with train/, test/ and labels.csv. Finished fits are read from --out.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import click

from blackbox_adapt import Adapter, fit
from blackbox_adapt.prompts import NoPrompt, PromptShape

from . import common

#: Each method's data set, and whether its provider is the classifier, cut to ten labels.
TASKS = {"blackvip": ("eurosat", False), "vp": ("eurosat", False), "bar": ("malaria", True)}


def without_prompt(adapter: Adapter) -> Adapter:
    manifest = adapter.manifest
    shape = PromptShape(manifest.size, len(manifest.classes), adapter.encoder.width)
    return replace(adapter, prompt=NoPrompt(manifest.settings, shape))


def measures(evaluation: dict[str, Any]) -> dict[str, float]:
    """With two classes, the first is the one to be detected."""
    found = {"accuracy": evaluation["accuracy"]}
    if len(evaluation["per_class"]) == 2:
        name, first = next(iter(evaluation["per_class"].items()))
        found |= {f"sensitivity to {name}": first["sensitivity"], "specificity": first["specificity"]}
    return found


def cell(shares: list[float]) -> str:
    each = f" ({', '.join(f'{100 * share:.1f}' for share in shares)})" if len(set(shares)) > 1 else ""
    return f"{100 * fmean(shares):.1f}{each}"


@click.command(help=__doc__)
@common.data_argument
@common.model_option()
@common.classifier_option
@click.option("--method", "methods", multiple=True, type=click.Choice(list(TASKS)), default=list(TASKS))
@click.option("--budget", default=10_240, show_default=True, help="Images for each fit.")
@common.shots_option
@common.seeds_option
@common.out_option("baselines")
def main(
    data: Path, model: str, classifier: str, methods: tuple[str, ...], seeds: int, out: Path, **options: Any
) -> None:
    def rows(method: str) -> Iterator[list[str]]:
        name, cut = TASKS[method]
        provider = common.provider(model, classifier, top_10=cut)
        labels, plain, prompted = None if cut else common.labels_file(data / name), [], []
        for seed in range(seeds):
            folder = out / f"{method}-{options['budget']}-seed{seed}"
            adapter = fit(
                provider, data / name, labels=labels, method=method, seed=seed, out=folder, **options
            )
            plain.append(measures(without_prompt(adapter).evaluate(data / name)))
            prompted.append(measures(adapter.results["test"]))
        for key in plain[0]:
            yield [
                f"`{method}` on `{name}`",
                key,
                *(cell([run[key] for run in runs]) for runs in (plain, prompted)),
            ]

    common.print_markdown(
        ["Run", "Measure", "Without the prompt", "With it"],
        (row for method in methods for row in rows(method)),
    )


if __name__ == "__main__":
    main()
