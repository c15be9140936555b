"""`bbadapt fit`."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..core.wording import dollars, percent
from . import options as shared

if TYPE_CHECKING:
    from ..adapter import Adapter
    from ..adapter.results import PartScore
    from ..fitting.job import Job

#: With a free estimate this high, a provider has little left to add.
_LITTLE_TO_GAIN = 0.97


@click.command("fit")
@shared.task_options
@click.option(
    "--method", default="gated", show_default=True, help="gated, caption, blackvip, bar, vp or none."
)
@click.option("--preset", help="The published settings for a data set, such as eurosat.")
@shared.pairs_option("--set", "settings", help="Change one of the method's settings.")
@click.option("--prompt-only", is_flag=True, help="Fit no readout: the provider's own answer is the class.")
@click.option("--unlabelled", metavar="PATH", help="Images without labels, to teach the local head with.")
@click.option(
    "--tolerance",
    type=shared.Finite(0, 100),
    default=0.5,
    show_default=True,
    metavar="POINTS",
    help="The accuracy that may be given up by not sending every image.",
)
@click.option("--seed", type=click.IntRange(0, 2**32), default=0, help="Fixes the shots and every draw.")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="The adapter's folder. [default: in runs/, named after the fit]",
)
@click.option("--dry-run", is_flag=True, help="Print the plan and the free local estimate; send nothing.")
@click.option("--fresh", is_flag=True, help="Start again: replace --out and ask the provider anew.")
@shared.yes
@shared.as_json
def command(
    provider: str,
    options: dict[str, str],
    out: Path | None,
    dry_run: bool,
    fresh: bool,
    yes: bool,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Learn an adapter. The same command resumes an interrupted run, or continues it under a higher cap."""
    if arguments["data"] is None and None in (arguments["labels"], arguments["unlabelled"]):
        raise click.UsageError("Give labelled images as --data, or else both --labels and --unlabelled.")

    from ..methods import resolve_settings

    # Mistakes that need no model are reported before any is loaded.
    resolve_settings(arguments["method"], arguments["preset"], arguments["settings"])
    shared.check_paths(arguments)
    model = shared.provider_or_none(provider, options, arguments["max_cost"])

    from ..fitting.api import plan_fit
    from ..fitting.earlier_runs import as_begun

    runs, planner = Path("runs"), partial(plan_fit, model)
    job = planner(**arguments) if fresh else as_begun((out or runs).expanduser(), planner, arguments)
    out = out or job.identity.folder(runs, job.method)
    resumes = job.resumes(out, fresh=fresh)
    saved = job.finished_adapter(out) if resumes else None
    plan = f"The fit in {out} is finished. Nothing is sent." if saved else _describe(job, out, resumes, fresh)
    click.echo("\n".join([*job.notes, plan]), err=as_json or not dry_run)
    if dry_run:
        if as_json:
            summary = {"plan": job.plan.summary(), "local_estimate": job.local_estimate, "notes": job.notes}
            summary |= {
                "class_counts": job.task.train.counts(),
                "cached_images": 0 if fresh else job.cached_images,
            }
            click.echo(json.dumps({"dry_run": True, "images_sent": 0} | summary))
        return
    adapter = saved or _run(job, out, fresh=fresh, yes=yes)
    if as_json:
        click.echo(json.dumps(adapter.results | {"out": str(out)}))
    else:
        _print_results(adapter, job.later_notes(adapter.results), out)


def _describe(job: Job, out: Path, resumes: bool, fresh: bool) -> str:
    from .display import describe_plan

    train = job.task.train
    lines = [f"Training on {train.describe() if train else f'the names of {len(train.classes):,} classes'}."]
    if job.pool:
        lines.append(f"Up to {len(job.pool):,} unlabelled images may teach the local head.")
    lines.append(describe_plan(job.plan) if job.provider else "Plan: no images to send.")
    if job.provider and not fresh and (cached := job.cached_images):
        price = job.provider.info.price
        saving = f", which takes {dollars(cached * price)} off that" if price else ""
        lines.append(f"The cache already holds the replies to {cached:,} of those images{saving}.")
    if (estimate := job.local_estimate) is not None:
        lines.append(
            f"Free estimate: the local encoder alone gets {percent(estimate)} of left-out training images."
        )
        if job.provider and job.settings.readout and estimate >= _LITTLE_TO_GAIN:
            lines.append(
                "That leaves little for a provider to add. --provider none fits without one, for nothing."
            )
    if resumes and job.refits(out):
        lines.append(f"Refitting {out} with the new data. Its adapter stays until the new one is saved.")
    elif resumes:
        lines.append(f"Resuming the fit in {out}; what it has sent counts towards this plan.")
    return "\n".join(lines)


def _run(job: Job, out: Path, *, fresh: bool, yes: bool) -> Adapter:
    from .display import progress_bar

    if (provider := job.provider) is None:
        return job.run(out, fresh=fresh)
    job.max_cost = shared.confirm_spending(
        provider.info, job.plan.budget + job.plan.test, retries=job.plan.test, max_cost=job.max_cost, yes=yes
    )
    with progress_bar() as show:
        return job.run(out, fresh=fresh, on_progress=show)


def _print_results(adapter: Adapter, notes: list[str], out: Path) -> None:
    from ..report.summary import table_rows, verdict
    from .display import print_suspects, print_table

    results = adapter.manifest.results
    assert results is not None

    def estimate(score: PartScore) -> str:
        return (
            "-" if score.estimate is None else f"{percent(score.estimate)} ({score.estimate_images:,} images)"
        )

    print_table(
        ["Part", "Estimated accuracy", "Test accuracy", "Images sent"],
        (
            [row.name, estimate(row.score), percent(row.score.test), percent(row.share_sent)]
            for row in table_rows(results)
        ),
    )
    if test := results.test:
        low, high = map(percent, test.accuracy_interval)
        click.echo(f"95% interval {low} to {high}; calibration error {percent(test.calibration_error)}.")
    print_suspects(adapter.results["suspects"])
    if results.plan["budget"]:
        click.echo(
            f"Sent {results.images_sent:,} images to learn and {results.test_images_sent:,} to test, "
            f"for {dollars(results.cost_usd)}. "
            f"{results.images_saved:,} of the planned images were not needed."
        )
    click.echo("\n".join([*notes, f"The adapter and report.html are in {out}.", "", verdict(results)]))
