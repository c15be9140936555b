"""`bbadapt fit`."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..core.wording import dollars, percent, priced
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
    "--method",
    default="gated",
    show_default=True,
    help="How the prompt is found. gated searches for a correction of the images; blackvip, bar and vp are "
    "published methods; caption writes the local classifier's guess on the image; none tries no prompt.",
)
@click.option("--preset", help="Use a published method's settings for this data set, such as eurosat.")
@shared.pairs_option("--set", "settings", help="Change one of the method's settings.")
@click.option(
    "--prompt-only",
    is_flag=True,
    help="Learn only a prompt, and take the provider's own answer as the class.",
)
@click.option(
    "--unlabelled",
    metavar="PATH",
    help="Images without labels. Some are sent, and the answers teach the local classifier.",
)
@click.option(
    "--tolerance",
    type=shared.Finite(0, 100),
    default=0.5,
    show_default=True,
    metavar="POINTS",
    help="How many percentage points of accuracy the adapter may give up in order to send fewer images.",
)
@click.option("--seed", type=click.IntRange(0, 2**32), default=0, help="The seed for every random choice.")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="The folder to save the adapter in. [default: a folder in runs/]",
)
@click.option("--dry-run", is_flag=True, help="Show what the fit would send and cost, and send nothing.")
@click.option("--fresh", is_flag=True, help="Replace the fit in --out, and ignore the replies in the cache.")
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
    """Learn an adapter from labelled images.

    An adapter has up to three parts. The prompt changes an image before it is sent to the provider. The
    readout turns the provider's scores into your classes. The local classifier runs on this machine, and
    answers for free when it is sure.

    Run the same command again to resume an interrupted fit, or to continue one with a higher --budget or
    --max-cost.
    """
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
    job = as_begun((out or runs).expanduser(), planner, arguments, fresh=fresh)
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
        lines.append(f"Up to {len(job.pool):,} unlabelled images may be used to teach the local classifier.")
    lines.append(describe_plan(job.plan, teaches=bool(job.pool)) if job.provider else "Plan: send no images.")
    if job.provider and not fresh and (cached := job.cached_images):
        price = job.provider.info.price
        saving = f", which takes {dollars(cached * price)} off the cost" if price else ""
        lines.append(f"The cache already holds the replies to {cached:,} of those images{saving}.")
    if (estimate := job.local_estimate) is not None:
        lines.append(
            f"Without a provider, the local classifier gets an estimated {percent(estimate)} of images right."
        )
        if job.provider and job.settings.readout and estimate >= _LITTLE_TO_GAIN:
            lines.append(
                "That leaves little for a provider to add. --provider none fits without one, and is free."
            )
    if resumes and job.refits(out):
        lines.append(f"Refitting {out} with the new data. Its adapter stays until the new one is saved.")
    elif resumes:
        lines.append(f"Resuming the fit in {out}. What it has already sent counts towards this plan.")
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
    from .display import describe_certainty, print_suspects, print_table

    results = adapter.manifest.results
    assert results is not None

    def estimate(score: PartScore) -> str:
        return (
            "-" if score.estimate is None else f"{percent(score.estimate)} ({score.estimate_images:,} images)"
        )

    print_table(
        ["Classifier", "Estimated accuracy", "Test accuracy", "Share sent"],
        (
            [row.name, estimate(row.score), percent(row.score.test), percent(row.share_sent)]
            for row in table_rows(results)
        ),
    )
    if any(score.estimate is not None for score in results.parts.values()):
        click.echo("Each estimate comes from training images that were held out; their number is beside it.")
    if test := results.test:
        click.echo(describe_certainty(test.accuracy_interval, test.calibration_error))
    print_suspects(adapter.results["suspects"])
    if results.plan["budget"]:
        tested = f" and {results.test_images_sent:,} to test" if results.test_images_sent else ""
        click.echo(
            f"The fit sent {results.images_sent:,} images to learn{tested}, {priced(results.cost_usd)}."
        )
        if results.images_saved:
            click.echo(f"It did not need {results.images_saved:,} of the images in its plan.")
    click.echo("\n".join([*notes, f"The adapter and report.html are in {out}.", "", verdict(results)]))
