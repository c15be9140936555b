"""`bbadapt providers`: what is installed, and whether a provider keeps the contract."""

from __future__ import annotations

import shutil
import textwrap
from typing import Literal, get_args, get_origin

import click
from pydantic import SecretStr
from pydantic.fields import FieldInfo

from ..errors import CapReached, UsageError
from ..provider import Options
from ..registry import find_factory, load_provider, provider_names
from . import options as shared


@click.group("providers", invoke_without_command=True)
@click.pass_context
def command(ctx: click.Context) -> None:
    """List the providers and their options, or check one."""
    if ctx.invoked_subcommand is None:
        for name in provider_names():
            click.echo(_entry(name))
        click.echo("Every provider also takes -o price=USD, for one image. NAME may also be module:factory.")


@command.command()
@click.argument("name")
@shared.option_pairs
@shared.max_cost
@shared.yes
def check(name: str, options: dict[str, str], max_cost: float | None, yes: bool) -> None:
    """Send NAME a few images, past the cache, and check its replies."""
    provider = load_provider(name, **options)

    from ..query.meter import affordable
    from ..testing import CheckFailed, images_needed, run_checks

    images = images_needed(provider.info)
    if (room := affordable(max_cost, provider.info.price)) is not None and room < images:
        raise CapReached(f"The check sends up to {images} images, and --max-cost buys {room}. Raise it.")
    shared.confirm_spending(provider.info, images, max_cost=max_cost, yes=yes)
    failed = []
    for result in run_checks(provider):
        click.echo(f"FAIL  {result.name}: {result.problem}" if result.problem else f"ok    {result.name}")
        if result.problem:
            failed.append(result.name)
    if failed:
        raise CheckFailed(f"{name} failed: {', '.join(failed)}.")


def _entry(name: str) -> str:
    title = click.style(name, bold=True)
    try:
        return f"{title}  {_describe(name)}"
    except UsageError as error:
        problem = str(error)
    except (Exception, SystemExit) as error:
        problem = f"{type(error).__name__}: {error}. Repair or reinstall the package that provides it."
    return f"{title}  Unavailable. {problem}\n"


def _describe(name: str) -> str:
    factory = find_factory(name)
    lines = [(factory.__doc__ or "").strip().partition("\n")[0]]
    if problem := getattr(factory, "unavailable", lambda: None)():
        lines.append(f"  Unavailable. {problem}")
    fields: dict[str, FieldInfo] = getattr(factory, "Options", Options).model_fields
    column = max(map(len, fields), default=0)
    width = max(column + 40, shutil.get_terminal_size((110, 0)).columns)
    for key, field in sorted(fields.items(), key=lambda item: not item[1].is_required()):
        start = f"  {key:{column}}  "
        wrapped = textwrap.fill(
            _explain(field), width, initial_indent=start, subsequent_indent=" " * len(start)
        )
        lines.append(wrapped or start.rstrip())
    return "\n".join(lines) + "\n"


def _explain(field: FieldInfo) -> str:
    types = (field.annotation, *get_args(field.annotation))
    choices = [str(choice) for kind in types if get_origin(kind) is Literal for choice in get_args(kind)]
    notes = ["|".join(choices)] if choices else []
    if field.is_required():
        notes.append("required")
    if SecretStr in types:
        notes.append("secret")
    elif not (field.is_required() or field.default_factory or field.default is None):
        default = (
            ",".join(map(str, field.default)) if isinstance(field.default, tuple | list) else field.default
        )
        notes.append(f"default: {default}")
    return " ".join([field.description or "", f"[{'; '.join(notes)}]" if notes else ""]).strip()
