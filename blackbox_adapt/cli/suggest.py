"""`bbadapt suggest`."""

import shlex
from pathlib import Path
from typing import Any

import click

from . import options as shared


@click.command("suggest")
@click.argument("paths", nargs=-1, required=True)
@click.option("--count", required=True, type=click.IntRange(min=1), help="How many images to suggest.")
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The CSV file to write, with a blank label for each image.",
)
@click.option("--data", help="The images that are labelled already, in any form that fit takes.")
@click.option("--merge", is_flag=True, help="Also list the images of --data in --out, with their labels.")
@click.option(
    "--encoder", help="The model that compares the images: a transformers vision model, scratch or pca."
)
@click.option(
    "--sample",
    type=click.IntRange(min=1),
    metavar="IMAGES",
    help="The most images to look at, drawn at random. [default: 2,000, or five times --count if more]",
)
@click.option("--seed", type=click.IntRange(0, 2**32), default=0, help="The seed for drawing that sample.")
def command(paths: tuple[str, ...], count: int, out: Path, **options: Any) -> None:
    """Pick the images that are most worth labelling.

    PATHS are image files, folders or tables of paths. This command calls no provider, so it costs nothing.
    """
    shared.check_paths(options)

    from ..data.listing import counted
    from ..labelling.suggestions import suggest
    from .display import counting_bar

    with counting_bar("looking at the images") as show:
        chosen = suggest(list(paths), count, out=out, on_progress=show, **options)
    click.echo(
        f"Wrote {counted(len(chosen), 'image')} to {out}, with the most useful first.\n"
        f"Fill in the label column, and give the file to `bbadapt fit` as --data {shlex.quote(str(out))}."
    )
    if options["data"] and not options["merge"]:
        click.echo("It lists only the new images. Add --merge for a file that has your earlier labels too.")
