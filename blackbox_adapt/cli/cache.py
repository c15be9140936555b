"""`bbadapt cache`: inspect, repair or empty the cache."""

import json
from contextlib import closing, suppress
from pathlib import Path

import click

from ..core.paths import cache_dir
from ..query import repair as repairing
from ..query.store import DiskStore, StoreError, remove, replies_dir, store_dir
from . import options


def _bytes_in(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # A running fit's temporary files come and go.
            total += path.stat().st_size if path.is_file() else 0
    return total


def _count_replies() -> int:
    if not store_dir().exists():
        return 0
    with closing(DiskStore()) as store:
        return len(store)


@click.group("cache")
def command() -> None:
    """Inspect, repair or empty the cache of replies.

    It is kept in the folder that BBADAPT_CACHE_DIR names, or else in your user's cache folder.
    """


@command.command()
@options.as_json
def info(as_json: bool) -> None:
    """Show where the cache is and what it holds."""
    folder, replies = cache_dir(), _count_replies()
    size, derived = _bytes_in(replies_dir()), _bytes_in(folder / "derived")
    if as_json:
        click.echo(
            json.dumps({"path": str(folder), "replies": replies, "bytes": size, "derived_bytes": derived})
        )
    else:
        click.echo(f"Folder   {folder}")
        click.echo(f"Replies  {replies:,} ({size / 1e6:,.1f} MB)")
        click.echo(f"Derived  {derived / 1e6:,.1f} MB")


@command.command()
def repair() -> None:
    """Rebuild a damaged cache, keeping every reply that can still be read."""
    if (repaired := repairing.repair()) is None:
        click.echo("The cache is sound.")
    else:
        click.echo(f"Saved {repaired[0]:,} replies. The damaged database was moved to {repaired[1]}.")


@command.command()
@click.option("--yes", "-y", is_flag=True, help="Discard replies without asking.")
def clear(yes: bool) -> None:
    """Discard stored replies and derived data. Trusted hosts are kept."""
    what = "all stored replies"
    with suppress(StoreError):  # A damaged store cannot be counted.
        if set(replies_dir().glob("v*")) <= {store_dir()}:
            what = f"{count:,} stored replies" if (count := _count_replies()) else ""
    if what and not yes:
        options.ask(f"This discards {what}; any that cost money must be paid for again.", "Pass --yes.")
    for folder in (replies_dir(), cache_dir() / "derived"):
        remove(folder)
    click.echo(f"Discarded {what}." if what else "The cache is empty.")
