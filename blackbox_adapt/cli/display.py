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

from ..core.wording import dollars, printable

if TYPE_CHECKING:
    from ..fitting.job import Status
    from ..fitting.plan import Plan

_SUSPECTS_SHOWN = 10


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for position, column in enumerate(columns):
        table.add_column(column, justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    console().print(table)


def print_suspects(suspects: Sequence[dict[str, Any]]) -> None:
    """Lines rather than a table, which would break a long path in two."""
    if not suspects:
        return
    click.echo("These training labels look wrong, the worst first. The fit used them all as they are.")
    for each in suspects[:_SUSPECTS_SHOWN]:
        click.echo(
            printable(f"  {each['name']} is labelled {each['label']}, but looks like {each['looks_like']}.")
        )
    if len(suspects) > _SUSPECTS_SHOWN:
        click.echo(f"  The report and --json name {len(suspects) - _SUSPECTS_SHOWN:,} more.")


def describe_plan(plan: Plan) -> str:
    time = "" if plan.seconds is None else f" and {timedelta(seconds=round(plan.seconds))} at the rate limit"
    parts = {
        "the training images as they are": plan.clean_pass,
        "finding a prompt or teaching the local head": plan.training,
        "the training images with a prompt": plan.final_pass,
        "retries and checks of the provider": plan.reserve,
    }
    return (
        f"Plan: at most {plan.budget:,} images to learn and {plan.test:,} to test, "
        f"for {dollars(plan.cost_usd)}{time}. Learning may send:"
    ) + "".join(f"\n  {images:>7,} for {purpose}" for purpose, images in parts.items() if images)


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
            click.echo("Interrupted. The same command resumes it.", err=True)
            raise SystemExit(130) from None


@contextmanager
def counting_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """For local work. It is told how much is done, and of how much."""
    with Progress(*Progress.get_default_columns(), console=console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
