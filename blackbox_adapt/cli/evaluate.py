"""`bbadapt evaluate`."""

import json
from pathlib import Path
from typing import Any

import click

from ..core.wording import dollars, percent
from . import options as shared

#: A wider confusion matrix does not fit a terminal; --json always has it.
_MOST_COLUMNS = 12
_BAR_WIDTH = 25


@click.command("evaluate")
@shared.adapter_folder
@click.option("--data", required=True, help="A folder of class folders, a CSV manifest, or demo.")
@shared.connection_options
@shared.as_json
def command(
    adapter: Path,
    data: str,
    provider: str | None,
    options: dict[str, str],
    yes: bool,
    trust_code: bool,
    as_json: bool,
    **limits: Any,
) -> None:
    """Score an adapter on labelled images."""
    shared.check_paths({"data": data})

    from .connecting import confirm, open_adapter

    opened = open_adapter(adapter, provider, options, trust_code, limits["send"])
    images = opened.load_test(data)
    limits["max_cost"] = confirm(
        opened, len(images), send=limits["send"], max_cost=limits["max_cost"], yes=yes
    )
    results = opened.evaluate(images, **limits)
    if as_json:
        click.echo(json.dumps(results))
    else:
        _print_results(results)
    if refused := results["refused"]:
        causes = "".join(f"\n  {name}: {cause}" for name, cause in refused.items())
        raise click.ClickException(f"The score leaves out images that the provider refused:{causes}")


def _print_results(results: dict[str, Any]) -> None:
    from .display import print_table

    low, high = map(percent, results["accuracy_interval"])
    click.echo(
        f"Accuracy {percent(results['accuracy'])} on {results['images']:,} images "
        f"(95% interval {low} to {high}).\n"
        f"Balanced accuracy {percent(results['balanced_accuracy'])}; "
        f"calibration error {percent(results['calibration_error'])}."
    )
    print_table(
        ["Class", "Images", "Sensitivity", "Specificity"],
        (
            [name, f"{row['images']:,}", percent(row["sensitivity"]), percent(row["specificity"])]
            for name, row in results["per_class"].items()
        ),
    )
    classes = results["classes"]
    if len(classes) <= _MOST_COLUMNS:
        print_table(
            ["True class, predicted as", *(f"#{number + 1}" for number in range(len(classes)))],
            ([f"#{k + 1} {classes[k]}", *map(str, row)] for k, row in enumerate(results["confusion"])),
        )
    else:
        click.echo("The confusion matrix is too wide to print; --json has it.")
    _print_confidence(results)
    click.echo(
        f"{percent(results['share_sent'])} of the images needed the provider. "
        f"Sent {results['images_sent']:,} images for {dollars(results['cost_usd'])}."
    )


def _print_confidence(results: dict[str, Any]) -> None:
    from .display import print_table

    click.echo("A higher --abstain-below makes `bbadapt predict` answer fewer images:")
    print_table(
        ["Threshold", "Images answered", "Coverage", "Accuracy on those"],
        (
            [f"{row['threshold']:g}", f"{row['images']:,}", *map(percent, (row["coverage"], row["accuracy"]))]
            for row in results["coverage"]
        ),
    )
    click.echo("Confidence is reliable where the bar of accuracy (#) ends at the mean confidence (|):")
    print_table(
        ["Confidence", "Images", "Mean", "Accuracy", "0%".ljust(_BAR_WIDTH - 3) + "100%"],
        (
            [
                f"{row['low']:.1f} to {row['high']:.1f}",
                f"{row['images']:,}",
                percent(row["confidence"]),
                percent(row["accuracy"]),
                _bar(row["accuracy"], mark=row["confidence"]),
            ]
            for row in results["reliability"]
        ),
    )


def _bar(share: float, mark: float) -> str:
    bar, place = ("#" * round(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, "."), round(mark * _BAR_WIDTH)
    return f"{bar[:place]}|{bar[place:]}"
