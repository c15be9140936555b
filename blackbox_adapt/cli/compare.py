"""`bbadapt compare`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..core.wording import dollars, percent, priced
from . import options as shared

if TYPE_CHECKING:
    from ..comparison.planning import Comparison


def _names(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> list[str]:
    return [name.strip() for value in values for name in value.split(",")]


def _numbers(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> list[int]:
    return [click.IntRange(0, 2**32)(each, param, ctx) for each in _names(ctx, param, values)]


def _list_option(name: str, callback: Any, **details: Any) -> Any:
    """Values may be repeated or joined by commas, under the singular or the plural name."""
    return click.option(f"--{name}s", f"--{name}", multiple=True, callback=callback, **details)


@click.command("compare")
@shared.task_options
@_list_option(
    "method",
    _names,
    default=["gated,blackvip,bar,vp"],
    show_default=True,
    metavar="NAMES",
    help="The methods to compare. Write NAME=METHOD to add a variant under its own name.",
)
@_list_option(
    "seed",
    _numbers,
    default=["0,1,2"],
    show_default=True,
    metavar="SEEDS",
    help="Each method is fitted once with each of these seeds.",
)
@click.option(
    "--budgets",
    multiple=True,
    callback=_numbers,
    metavar="IMAGES,...",
    help="Fit every method at each of these budgets, to plot accuracy against images sent.",
)
@click.option(
    "--readout",
    is_flag=True,
    help="Give every method the same readout and encoder. By default none has a readout.",
)
@click.option("--preset", help="Use the published settings for this data set, in the methods that have them.")
@shared.pairs_option(
    "--set",
    "settings",
    help="Change a setting of every method. Write NAME.KEY=VALUE to change it for one method.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="comparison",
    show_default=True,
    help="The folder for the fits, the table and the plot.",
)
@click.option(
    "--dry-run", is_flag=True, help="Show what the comparison would send and cost, and send nothing."
)
@shared.yes
@shared.as_json
def command(
    provider: str,
    options: dict[str, str],
    budget: int | None,
    budgets: list[int],
    dry_run: bool,
    yes: bool,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Compare the accuracy of several methods.

    Every method is fitted with the same budget and scored on the same test images. Run the same command
    again to resume an interrupted comparison.
    """
    from ..comparison.contenders import contenders

    # Mistakes that need no model are reported before any is loaded.
    contenders(**{key: arguments[key] for key in ("methods", "preset", "settings", "encoder", "readout")})
    if arguments["data"] is None:
        raise click.UsageError("Missing option '--data'.")
    shared.check_paths(arguments)
    model = shared.provider_or_none(provider, options, arguments["max_cost"])

    from ..comparison.planning import plan_comparison
    from .display import progress_bar

    comparison = plan_comparison(model, budget=budgets + ([] if budget is None else [budget]), **arguments)
    click.echo("\n".join([*comparison.notes, _describe(comparison)]), err=as_json or not dry_run)
    if dry_run:
        if as_json:
            click.echo(json.dumps({"dry_run": True, "images_sent": 0} | comparison.summary()))
        return
    retries = sum(run.plan.test for run in comparison.runs if not run.result)
    info, images = comparison.provider.info, comparison.images_left
    agreed = shared.confirm_spending(info, images, retries=retries, max_cost=comparison.max_cost, yes=yes)
    if comparison.max_cost is None and agreed is not None:
        comparison.max_cost = agreed + sum(run.meter.cost or 0.0 for run in comparison.runs)
    with progress_bar() as show:
        results = comparison.run(on_progress=show)
    if as_json:
        click.echo(json.dumps(results | {"out": str(comparison.out)}))
    else:
        _print_results(results, results["notes"][len(comparison.notes) :], arguments["out"])


def _describe(comparison: Comparison) -> str:
    price, images = comparison.provider.info.price, comparison.images_left
    finished = sum(run.result is not None for run in comparison.runs)
    plan = f"Plan: the comparison takes {len(comparison.runs)} fits, with {finished} of them finished."
    if images:
        cost = priced(None if price is None else images * price)
        plan += f"\nIt will send at most {images:,} more images, including the test images, {cost}."
    return plan


def _print_results(results: dict[str, Any], notes: list[str], out: Path) -> None:
    from ..comparison.contenders import BASELINES, row_title
    from .display import print_table

    print_table(
        ["Method", "Budget", "Accuracy", "95% interval", "SD", "Images", "Cost"],
        (
            [
                row_title(row["method"]),
                f"{row['budget']:,}" if row["budget"] else "-",
                percent(row["accuracy"]),
                " to ".join(map(percent, row["accuracy_interval"])),
                percent(row["accuracy_sd"]),
                f"{row['images']:,.0f}",
                dollars(row["cost_usd"]),
            ]
            for row in results["rows"]
        ),
    )
    shown = {row["method"] for row in results["rows"]}
    lines = [
        *(f'The row "{row_title(name)}" {meaning}.' for name, meaning in BASELINES.items() if name in shown),
        "Accuracy is measured on the test images, and averaged over the seeds.",
        "The interval shows how much it could differ on other test images.",
        "SD is its standard deviation between the seeds.",
        "Images and Cost are what one fit needs to learn, counting cached replies as if they were sent.",
        f"In all, the comparison sent {results['images_sent']:,} images to learn and "
        f"{results['test_images_sent']:,} to test, {priced(results['cost_usd'])}.",
        *notes,
        f"The adapters, comparison.json and comparison.png are in {out}.",
    ]
    click.echo("\n".join(lines))
