"""`bbadapt apply`."""

from pathlib import Path

import click

from . import options as shared


@click.command("apply")
@shared.adapter_folder
@click.argument("paths", nargs=-1, required=True)
@click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The folder to write to."
)
@shared.trust_code
def command(adapter: Path, paths: tuple[str, ...], out: Path, trust_code: bool) -> None:
    """Apply an adapter's prompt to images.

    Each result is a PNG file that is named after its original. This command calls no provider. The exit
    status is 1 if any image fails.
    """
    from ..adapter import Adapter
    from ..data.listing import counted
    from ..export.images import write_prompted

    opened = Adapter.load(adapter, trust_code=trust_code)
    if not opened.manifest.prompt_kept:
        click.echo("This adapter has no prompt, so the images are only resized.", err=True)
    written = failures = 0
    for result in write_prompted(opened, list(paths), out):
        if result.path is None:
            failures += 1
            click.echo(f"{result.name}: {result.error}", err=True)
            continue
        written += 1
        if result.path.stem != Path(result.name).stem:
            click.echo(f"{result.name} -> {result.path}")
    click.echo(f"Wrote {counted(written, 'image')} to {out}.")
    if failures:
        raise click.ClickException(f"{failures:,} of {written + failures:,} images failed.")
