"""`bbadapt predict`."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..core.wording import dollars, priced, printable
from . import options as shared

if TYPE_CHECKING:
    from ..adapter import Prediction
    from ..deploy import BulkJob, Estimate

Report = Callable[["Prediction"], object]


@click.command("predict")
@shared.adapter_folder
@click.argument("paths", nargs=-1, required=True)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="Write to this .csv, .jsonl or .parquet file. Running the command again adds the missing rows.",
)
@click.option(
    "--top-k", type=click.IntRange(min=1), default=1, metavar="K", help="Give the K likeliest classes."
)
@click.option(
    "--abstain-below",
    type=shared.Finite(0, 1),
    default=0.0,
    help="Leave the label empty when the confidence is below this.",
)
@click.option(
    "--on-outage",
    type=click.Choice(["stop", "local"]),
    default="stop",
    help="What to do while the provider is down: stop, or use the local classifier's answers and mark them.",
)
@click.option(
    "--ray", metavar="ADDRESS", help="Spread the work with Ray. Give local, auto or a cluster's HOST:PORT."
)
@click.option("--dry-run", is_flag=True, help="Say what it would cost, and send nothing.")
@shared.connection_options
@shared.as_json
def command(
    adapter: Path,
    paths: tuple[str, ...],
    out: Path | None,
    ray: str | None,
    dry_run: bool,
    provider: str | None,
    options: dict[str, str],
    max_cost: float | None,
    yes: bool,
    trust_code: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Classify images with an adapter.

    PATHS are image files, folders or tables of paths. The answers are printed as CSV. The exit status is 1
    if any image fails.
    """
    from ..deploy import BulkJob
    from ..deploy.ray_session import check_address
    from .connecting import confirm, open_adapter

    if ray is not None and not dry_run:
        check_address(ray)
    opened = open_adapter(adapter, provider, options, trust_code, settings["send"])
    job = BulkJob(opened, list(paths), out, **settings)
    for note in job.notes:
        _say(note)
    if done := job.images - len(job.pending):
        _say(f"{out} already has rows for {done:,} of the {job.images:,} images.")
    if spent := job.spent_usd:
        _say(f"The runs that were cut short spent {dollars(spent)}, which counts against --max-cost.")
    if dry_run:
        estimate = job.estimate()
        click.echo(json.dumps(asdict(estimate)) if as_json else _describe(estimate))
        return
    cap = confirm(opened, len(job.pending), send=settings["send"], max_cost=max_cost, yes=yes)
    if cap is not None and max_cost is None:
        # The amount that was agreed to just now is for the images that are left.
        cap += spent
    reporting = _to_file(job, out, as_json) if out else _as_json(job) if as_json else _as_csv(job)
    try:
        # Ray announces a lost worker on stdout, where the rows may be going.
        with reporting as report, redirect_stdout(sys.stderr):
            job.run(max_cost=cap, ray=ray, on_prediction=report)
    except KeyboardInterrupt:
        _say(f"Interrupted. The same command continues {out}." if out else "Interrupted.")
        raise SystemExit(130) from None
    finally:
        _say(_closing_line(job))
    if failed := job.summary.failed:
        raise click.ClickException(f"{failed:,} of {job.images:,} images got no answer.")


def _say(line: str) -> None:
    click.echo(printable(line), err=True)


def _name_failure(prediction: Prediction) -> None:
    if prediction.error:
        _say(f"{prediction.name}: {prediction.error}")


@contextmanager
def _as_csv(job: BulkJob) -> Iterator[Report]:
    from ..deploy.rows import csv_line

    stdout = sys.stdout

    def report(prediction: Prediction) -> None:
        _name_failure(prediction)
        if not prediction.error:
            print(csv_line(job.layout.row(prediction).values()), end="", file=stdout, flush=True)

    stdout.write(csv_line(job.layout.columns))
    yield report


@contextmanager
def _as_json(job: BulkJob) -> Iterator[Report]:
    """Written as it comes, and closed even after a failure, so that what was paid for can be read."""
    stdout = sys.stdout

    def report(prediction: Prediction) -> None:
        _name_failure(prediction)
        comma = "," if job.summary.answered + job.summary.failed > 1 else ""
        stdout.write(f"{comma}\n{json.dumps(job.layout.row(prediction) | {'error': prediction.error})}")

    stdout.write('{"predictions": [')
    try:
        yield report
    finally:
        stdout.write(f"\n], {json.dumps(asdict(job.summary)).removeprefix('{')}\n")


@contextmanager
def _to_file(job: BulkJob, out: Path, as_json: bool) -> Iterator[Report]:
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    from .display import console

    columns = MofNCompleteColumn(), BarColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console(stderr=True), disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("", total=job.images, completed=job.images - len(job.pending))

        def report(prediction: Prediction) -> None:
            _name_failure(prediction)
            bar.advance(task)

        yield report
    if as_json:
        click.echo(json.dumps({"out": str(out)} | asdict(job.summary)))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _closing_line(job: BulkJob) -> str:
    summary = job.summary
    line = f"Answered {_count(summary.answered, 'image')}"
    if summary.fallbacks:
        line += f", {summary.fallbacks:,} of them by the local classifier because the provider was down"
    line += f". Sent {_count(summary.images_sent, 'image')} in {_count(summary.calls, 'call')}"
    line += f", {priced(summary.cost_usd)}."
    if summary.cache_hits:
        line += f" The cache supplied the replies for {_count(summary.cache_hits, 'image')}."
    return line


def _describe(estimate: Estimate) -> str:
    about = "about " if estimate.sampled < estimate.images else ""
    lines = [f"Of {_count(estimate.images, 'image')}, {about}{estimate.images_to_send:,} would be sent"]
    if estimate.cost_usd is None:
        lines[0] += ", at an unknown price. Give the price with -o price=USD."
    else:
        lines[0] += f", for {about}{dollars(estimate.cost_usd)}."
    if estimate.seconds:
        lines.append(f"That takes {timedelta(seconds=round(estimate.seconds))} at the rate limit.")
    if about:
        lines.append(f"This is estimated from {estimate.sampled:,} of the images, taken at random.")
    if estimate.max_cost_usd:
        lines.append(
            "To leave room for retries and checks of the provider, "
            f"pass --max-cost {estimate.max_cost_usd:.2f}."
        )
    return "\n".join([*lines, "Nothing was sent."])
