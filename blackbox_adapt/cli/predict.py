"""`bbadapt predict`."""

from __future__ import annotations

import csv
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from . import options as shared

if TYPE_CHECKING:
    from ..adapter import Prediction


@click.command("predict")
@shared.adapter_folder
@click.argument("paths", nargs=-1, required=True)
@click.option(
    "--abstain-below",
    type=shared.Finite(0, 1),
    default=0.0,
    help="Leave the label empty below this confidence.",
)
@shared.connection_options
@shared.as_json
def command(
    adapter: Path,
    paths: tuple[str, ...],
    provider: str | None,
    options: dict[str, str],
    yes: bool,
    trust_code: bool,
    as_json: bool,
    **limits: Any,
) -> None:
    """Classify files, folders or manifests, as CSV. The exit status is 1 if any image fails."""
    from ..data import count_images
    from .connecting import confirm, open_adapter

    notes: list[str] = []
    count = count_images(list(paths), notes)
    for note in notes:
        click.echo(note, err=True)
    if not count:
        raise click.ClickException("No images were found. Check the paths.")
    opened = open_adapter(adapter, provider, options, trust_code, limits["send"])
    limits["max_cost"] = confirm(opened, count, send=limits["send"], max_cost=limits["max_cost"], yes=yes)
    failures = 0

    def reported() -> Iterator[Prediction]:
        nonlocal failures
        for prediction in opened.stream(list(paths), **limits):
            if prediction.error:
                failures += 1
                click.echo(f"{prediction.name}: {prediction.error}", err=True)
            yield prediction

    (_write_json if as_json else _write_csv)(reported())
    if failures:
        raise click.ClickException(f"{failures:,} of {count:,} images got no answer.")


def _write_csv(predictions: Iterable[Prediction]) -> None:
    from ..data import spreadsheet_safe

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["path", "label", "confidence"])
    for each in predictions:
        if not each.error:
            writer.writerow(
                [spreadsheet_safe(each.name), spreadsheet_safe(each.label or ""), f"{each.confidence:.4f}"]
            )


def _write_json(predictions: Iterable[Prediction]) -> None:
    """Written as it comes, and closed even after a failure, so that what was paid for can be read."""
    sys.stdout.write('{"predictions": [')
    try:
        for position, each in enumerate(predictions):
            row = {"path": each.name, "label": each.label, "confidence": each.confidence, "error": each.error}
            sys.stdout.write(f"{',' if position else ''}\n{json.dumps(row)}")
    finally:
        sys.stdout.write("\n]}\n")
