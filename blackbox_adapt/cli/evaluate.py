"""`bbadapt evaluate`."""

import json
from pathlib import Path
from typing import Any

import click

from ..core.wording import percent, priced
from . import options as shared

#: A wider confusion matrix does not fit a terminal; --json always has it.
_MOST_COLUMNS = 12
#: Columns are numbered if a class's name is longer than this.
_LONGEST_HEADING = 3
_BAR_WIDTH = 25


@click.command("evaluate")
@shared.adapter_folder
@click.option("--data", required=True, metavar="PATH", help="Labelled images, in any form that fit takes.")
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
    """Measure an adapter's accuracy on labelled images."""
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
    from .display import describe_certainty, print_table

    click.echo(
        f"The adapter gets {percent(results['accuracy'])} of {results['images']:,} images right.\n"
        f"If every class counts equally, it gets {percent(results['balanced_accuracy'])} right "
        "(the balanced accuracy).\n"
        f"{describe_certainty(results['accuracy_interval'], results['calibration_error'])}\n\n"
        "Sensitivity is the share of a class's images that were given that class.\n"
        "Specificity is the share of the other images that were not."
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
        headings = titles = classes
        if max(map(len, classes)) > _LONGEST_HEADING:
            headings = [f"#{number + 1}" for number in range(len(classes))]
            titles = [f"{heading} {name}" for heading, name in zip(headings, classes, strict=True)]
        click.echo("Each row counts the images of one true class, by the class that they were given:")
        print_table(
            ["True class", *headings],
            ([title, *map(str, row)] for title, row in zip(titles, results["confusion"], strict=True)),
        )
    else:
        click.echo("The confusion matrix is too wide to print. Add --json to get it.")
    _print_confidence(results)
    click.echo(
        f"{percent(results['share_sent'])} of the images needed the provider. "
        f"This command sent {results['images_sent']:,} images, {priced(results['cost_usd'])}."
    )


def _print_confidence(results: dict[str, Any]) -> None:
    from .display import print_table

    click.echo("`bbadapt predict --abstain-below THRESHOLD` answers only when it is at least that confident:")
    print_table(
        ["Threshold", "Images answered", "Share of all", "Accuracy on those"],
        (
            [f"{row['threshold']:g}", f"{row['images']:,}", *map(percent, (row["coverage"], row["accuracy"]))]
            for row in results["coverage"]
        ),
    )
    click.echo(
        "Here the answers are grouped by their confidence.\n"
        "You can trust the confidence where the bar of accuracy (#) ends near the mean confidence (|):"
    )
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
