"""`bbadapt bundle`."""

from pathlib import Path

import click

from ..core.wording import printable
from . import options as shared


@click.command("bundle")
@shared.adapter_folder
@shared.trust_code
def command(adapter: Path, trust_code: bool) -> None:
    """Copy an adapter's pretrained models into its folder.

    The folder then works on a machine that cannot download models.
    """
    from ..adapter import Adapter
    from ..adapter.bundle import bundle_models

    if copies := bundle_models(Adapter.load(adapter, trust_code=trust_code), adapter):
        for copy in copies:
            megabytes = sum(path.stat().st_size for path in copy.iterdir()) / 1e6
            click.echo(f"Saved the {copy.name}'s model in {printable(str(copy))} ({megabytes:,.0f} MB).")
    else:
        click.echo("This adapter runs no pretrained model, so there was nothing to add.")
    click.echo(f"A copy of {printable(str(adapter))} works without a model hub.")
