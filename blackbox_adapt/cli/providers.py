"""`bbadapt providers`: what is installed, and whether a provider keeps the contract."""

import click

from ..errors import CapReached
from . import options as shared


@click.group("providers", invoke_without_command=True)
@click.pass_context
def command(ctx: click.Context) -> None:
    """List the providers and their options, or check one."""
    if ctx.invoked_subcommand is None:
        from .provider_list import provider_list

        click.echo("\n".join(provider_list()))


@command.command()
@click.argument("name")
@shared.option_pairs
@shared.max_cost
@shared.yes
def check(name: str, options: dict[str, str], max_cost: float | None, yes: bool) -> None:
    """Send a few images to the provider NAME, without using the cache, and check its replies."""
    from ..core.registry import load_provider

    provider = load_provider(name, **options)

    from ..query.meter import affordable
    from ..testing import CheckFailed, errands_cost, images_needed, run_checks

    images = images_needed(provider.info)
    spare = max_cost and max(0.0, max_cost - errands_cost(provider))
    if (room := affordable(spare, provider.info.price)) is not None and room < images:
        raise CapReached(f"The check sends up to {images} images, and --max-cost buys {room}. Raise it.")
    shared.confirm_spending(provider.info, images, max_cost=max_cost, yes=yes)
    failed = []
    for result in run_checks(provider):
        click.echo(f"FAIL  {result.name}: {result.problem}" if result.problem else f"ok    {result.name}")
        if result.problem:
            failed.append(result.name)
    if failed:
        raise CheckFailed(f"{name} failed: {', '.join(failed)}.")
