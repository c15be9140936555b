"""Options that several commands share, and the question asked before money is spent."""

from __future__ import annotations

import functools
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..core.paths import before_pattern, require_adapter
from ..core.wording import dollars
from ..errors import UsageError

if TYPE_CHECKING:
    from ..provider import Provider, ProviderInfo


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


option_pairs = pairs_option(
    "-o", "--option", "options", help="Set an option of the provider. `bbadapt providers` lists them."
)
max_cost = click.option(
    "--max-cost",
    type=Finite(min=0),
    metavar="USD",
    help="The most that this command may spend, in US dollars.",
)
yes = click.option("--yes", "-y", is_flag=True, help="Spend without asking.")
rate = click.option("--rate", type=Finite(min=0, min_open=True), help="The most images to send per second.")
fresh = click.option("--fresh", is_flag=True, help="Ask the provider again instead of reading the cache.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout.")
adapter_folder = click.argument(
    "adapter",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    callback=lambda ctx, param, folder: require_adapter(folder),
)
trust_code = click.option(
    "--trust-code",
    is_flag=True,
    help="Let the adapter import the Python module or download the encoder that it names.",
)


def combine(*decorators: Any) -> Any:
    return lambda command: functools.reduce(lambda wrapped, add: add(wrapped), reversed(decorators), command)


#: What `fit` and `compare` are told about the provider, the images and the caps.
task_options = combine(
    click.option(
        "--provider",
        required=True,
        help="The model to call: a name from `bbadapt providers`, your own module:factory, or none.",
    ),
    option_pairs,
    click.option(
        "--data",
        metavar="PATH",
        help="The labelled images: a folder with a subfolder for each class, a table of paths and labels, "
        "or the built-in demo or demo-signs.",
    ),
    click.option(
        "--test", metavar="PATH", help="Other labelled images, which are only used to measure accuracy."
    ),
    click.option(
        "--labels",
        metavar="PATH",
        help="A CSV file with the columns class,text, which describes each class to the provider.",
    ),
    click.option(
        "--shots",
        type=click.IntRange(min=1),
        help="Train on this many random images per class. [default: all]",
    ),
    click.option(
        "--encoder",
        help="The model that describes images on this machine: the name of a transformers vision model, "
        "or pca or scratch, which download nothing, or none.",
    ),
    click.option(
        "--size",
        type=click.IntRange(min=1),
        metavar="PIXELS",
        help="The width and height that every image is resized to.",
    ),
    click.option(
        "--budget",
        type=click.IntRange(min=0),
        metavar="IMAGES",
        help="The most images to send for learning. Test images do not count.",
    ),
    max_cost,
    rate,
)
#: How `evaluate` and `predict` reach the provider.
connection_options = combine(
    click.option("--provider", help="Use this provider instead of the one that the adapter was fitted to."),
    option_pairs,
    click.option(
        "--send",
        type=click.Choice(["unsure", "all", "none"]),
        help="Which images go to the provider: those that the local classifier is unsure of, all, or none. "
        "[default: unsure, or all if the fit chose no confidence threshold]",
    ),
    max_cost,
    rate,
    fresh,
    yes,
    trust_code,
)


def check_paths(arguments: dict[str, Any]) -> None:
    for name in ("data", "test", "labels", "unlabelled"):
        if (path := arguments.get(name)) in (None, "demo", "demo-signs"):
            continue
        if not before_pattern(Path(path).expanduser()).exists():
            raise UsageError(f"--{name} {path} does not exist. Check the path.")


def provider_or_none(name: str, options: dict[str, str], max_cost: float | None) -> Provider | None:
    from ..core.registry import load_provider
    from ..query.meter import affordable

    if name != "none":
        provider = load_provider(name, **options)
        affordable(max_cost, provider.info.price)
        return provider
    if options:
        raise UsageError("--provider none takes no options.")
    return None


def ask(question: str, otherwise: str) -> None:
    """Go on only if the user agrees; with nobody to ask, stop and say how to agree in advance."""
    if not sys.stdin.isatty():
        raise UsageError(f"{question} {otherwise}")
    click.confirm(f"{question} Go ahead?", abort=True, err=True)


def confirm_spending(
    info: ProviderInfo, images: int, *, retries: int = 0, max_cost: float | None, yes: bool
) -> float | None:
    """Ask unless the user has agreed already, and return the cap in dollars: an amount agreed to is one."""
    if not info.may_cost or yes or not images or (max_cost is not None and info.price is not None):
        return max_cost
    if info.price is None:
        more = ", and again any that fail" if retries else ""
        question = f"This sends up to {images:,} images to {info.host}{more}, at an unknown price."
        ask(question, "Pass --yes, or -o price=USD with --max-cost.")
        return max_cost
    most = math.ceil(100 * (images + retries) * info.price) / 100
    more = f", and stops at ${most:,.2f} if requests fail and are repeated" if retries else ""
    question = f"This sends up to {images:,} images for {dollars(images * info.price)}{more}."
    ask(question, "Pass --max-cost or --yes.")
    return most
