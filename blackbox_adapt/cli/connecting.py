"""Opening an adapter for a command that will call its provider."""

import sys
from pathlib import Path

import click

from ..adapter import Adapter
from ..adapter.reconnect import HARMLESS, UntrustedProvider, trust
from ..adapter.routing import Send
from ..core.registry import load_provider
from ..query.drift import DRIFT_CHECKS
from ..query.meter import affordable
from .options import confirm_spending


def open_adapter(
    folder: Path, provider: str | None, options: dict[str, str], trust_code: bool, send: Send | None
) -> Adapter:
    adapter = Adapter.load(folder, trust_code=trust_code)
    record = adapter.manifest.provider
    if not (adapter.sends(send) or (provider and send != "none")) or record is None:
        # No provider is made, but the local encoder still goes where the user says.
        adapter.encoder.device = options.get("device", "auto")
        return adapter
    # Naming a provider agrees to the options typed with it, and not to those in the adapter.
    if provider and not (record.spec and record.spec.name == provider and provider in HARMLESS):
        adapter.connect(load_provider(provider, **options))
        return adapter
    try:
        adapter.connect(options=options)
    except UntrustedProvider as error:
        # --yes agrees to a cost, not to a destination.
        if not sys.stdin.isatty():
            raise
        click.confirm(f"{error.description} Trust it?", abort=True, err=True)
        trust(error.spec)
        adapter.connect(options=options)
    return adapter


def confirm(
    adapter: Adapter, images: int, *, send: Send | None, max_cost: float | None, yes: bool
) -> float | None:
    """The cap that the command runs under."""
    if not (adapter.sends(send) and (provider := adapter.connect())):
        return None
    affordable(max_cost, provider.info.price)
    return confirm_spending(provider.info, images, retries=images + DRIFT_CHECKS, max_cost=max_cost, yes=yes)
