"""The `bbadapt` command: a thin layer over the Python API that starts without importing torch."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from importlib import import_module
from typing import Any

import click

from ..errors import BbadaptError

_COMMANDS = (
    "fit",
    "evaluate",
    "predict",
    "apply",
    "export",
    "bundle",
    "compare",
    "suggest",
    "providers",
    "cache",
)


class _Commands(click.Group):
    """Each command lives in the module of its name; expected failures print without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f".{cmd_name}", __name__).command if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except KeyboardInterrupt:
            click.echo("\nInterrupted. Replies that were paid for are kept.", err=True)
            raise SystemExit(130) from None
        except (BbadaptError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands)
@click.version_option(package_name="bbadapt")
def main() -> None:
    """Adapt an image model that you can only call, from a few labelled images."""
    for stream in (sys.stdout, sys.stderr):
        # A class or file name that the terminal cannot show must not lose a paid result.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Huge pages spare torch most of its page faults on Linux. It reads this when it is imported.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Otherwise leaving takes a second, to search the objects of torch and transformers for garbage.
    atexit.register(gc.freeze)
    # A Ctrl-C while leaving would otherwise end in a traceback.
    atexit.register(signal.signal, signal.SIGINT, signal.SIG_DFL)
    # The loader has its own limit on pixels.
    warnings.filterwarnings("ignore", message=".*decompression bomb")
