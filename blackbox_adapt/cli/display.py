"""Tables and the progress bar. Names are users' text, so nothing is read as markup."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import click
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from ..core.wording import dollars, percent, priced, printable

if TYPE_CHECKING:
    from ..fitting.job import Status
    from ..fitting.plan import Plan

_SUSPECTS_SHOWN = 10
#: A table with more columns is set closer, to fit 80 characters.
_ROOMY_COLUMNS = 6


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=len(columns) > _ROOMY_COLUMNS)
    for position, column in enumerate(columns):
        table.add_column(column, justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    console().print(table)


def print_suspects(suspects: Sequence[dict[str, Any]]) -> None:
    """Lines rather than a table, which would break a long path in two."""
    if not suspects:
        return
    click.echo("These training labels look wrong, starting with the worst. The fit used them unchanged.")
    for each in suspects[:_SUSPECTS_SHOWN]:
        click.echo(
            printable(f"  {each['name']} is labelled {each['label']}, but looks like {each['looks_like']}.")
        )
    if len(suspects) > _SUSPECTS_SHOWN:
        click.echo(f"  The report and --json name {len(suspects) - _SUSPECTS_SHOWN:,} more.")


def describe_certainty(interval: Sequence[float], calibration_error: float) -> str:
    low, high = map(percent, interval)
    return (
        f"The adapter's true accuracy is probably between {low} and {high} (a 95% interval).\n"
        f"Its confidence differs from its accuracy by {100 * calibration_error:.1f} points on average "
        "(the calibration error)."
    )


def describe_plan(plan: Plan, *, teaches: bool) -> str:
    """`teaches` says whether there are unlabelled images to send."""
    test = f" and {plan.test:,} to test" if plan.test else ""
    lines = [f"Plan: send at most {plan.budget:,} images to learn{test}, {priced(plan.cost_usd)}."]
    if plan.seconds is not None:
        lines.append(f"That takes {timedelta(seconds=round(plan.seconds))} at the rate limit.")
    aims = ["to find a prompt"] * bool(plan.final_pass) + ["to teach the local classifier"] * teaches
    parts = {
        "to get the provider's scores for the training images": plan.clean_pass,
        " and ".join(aims): plan.training,
        "to score the training images again, if a prompt is found": plan.final_pass,
        "to retry failed requests and to check the provider": plan.reserve,
    }
    lines.append("Learning may use up to:")
    lines += [f"  {images:>7,} images {purpose}" for purpose, images in parts.items() if images]
    return "\n".join(lines)


@contextmanager
def progress_bar() -> Iterator[Callable[[Status], None]]:
    """For work that Ctrl-C interrupts and the same command resumes."""
    text = TextColumn("{task.description}", markup=False)
    with Progress(text, BarColumn(), TimeRemainingColumn(), console=console(stderr=True)) as bar:
        task = bar.add_task("starting", total=None)

        def show(status: Status) -> None:
            loss = "" if status.loss is None else f", loss {status.loss:.3f}"
            description = f"{status.stage}: {status.sent:,} images sent, {dollars(status.cost_usd)}{loss}"
            bar.update(task, description=description, completed=status.done, total=status.total)

        try:
            yield show
        except KeyboardInterrupt:
            bar.stop()
            click.echo("Interrupted. Run the same command again to resume.", err=True)
            raise SystemExit(130) from None


@contextmanager
def counting_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """For local work. It is told how much is done, and of how much."""
    with Progress(*Progress.get_default_columns(), console=console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
