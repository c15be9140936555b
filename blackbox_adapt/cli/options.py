"""Options that several commands share, and the question asked before money is spent."""

from __future__ import annotations

import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..errors import UsageError

if TYPE_CHECKING:
    from ..provider import ProviderInfo


def _pairs(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    pairs = [value.partition("=") for value in values]
    if not all(key and equals for key, equals, _ in pairs):
        # The value is not repeated: it may be a secret.
        raise click.BadParameter("write it as KEY=VALUE.")
    return {key.strip(): value for key, _, value in pairs}


class Finite(click.FloatRange):
    """A range that NaN, which compares false with every bound, cannot slip through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


def pairs_option(*names: str, help: str) -> Any:
    return click.option(*names, multiple=True, metavar="KEY=VALUE", callback=_pairs, help=help)


option_pairs = pairs_option("-o", "--option", "options", help="A provider option; see `bbadapt providers`.")
max_cost = click.option(
    "--max-cost", type=Finite(min=0), metavar="USD", help="The most that this command may spend."
)
yes = click.option("--yes", "-y", is_flag=True, help="Spend without asking.")
rate = click.option("--rate", type=Finite(min=0, min_open=True), help="The most images to send a second.")
fresh = click.option("--fresh", is_flag=True, help="Ask the provider again instead of reading the cache.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout.")
adapter_folder = click.argument("adapter", type=click.Path(exists=True, file_okay=False, path_type=Path))


def ask(question: str, otherwise: str) -> None:
    """Go on only if the user agrees; with nobody to ask, stop and say how to agree in advance."""
    if not sys.stdin.isatty():
        raise UsageError(f"{question} {otherwise}")
    click.confirm(f"{question} Go ahead?", abort=True, err=True)


def confirm_spending(info: ProviderInfo, images: int, *, max_cost: float | None, yes: bool) -> None:
    if not info.may_cost or yes or not images or (max_cost is not None and info.price is not None):
        return
    if info.price is None:
        ask(
            f"This sends up to {images:,} images to {info.host}, at an unknown price.",
            "Pass --yes, or -o price=USD with --max-cost.",
        )
    else:
        ask(f"This sends up to {images:,} images for ${images * info.price:,.2f}.", "Pass --max-cost or --yes.")
