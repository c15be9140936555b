"""The list that `bbadapt providers` prints."""

import json
import shutil
import textwrap
from collections.abc import Iterator
from importlib.metadata import EntryPoint
from typing import Literal, get_args, get_origin

import click
from pydantic import SecretStr
from pydantic.fields import FieldInfo

from ..core.registry import import_entry, installed_providers
from ..errors import UsageError
from ..provider import Options


def provider_list() -> Iterator[str]:
    yield from map(_paragraph, installed_providers().values())
    yield "Every provider also takes -o price=USD, for one image. NAME may also be module:factory."


def _paragraph(entry: EntryPoint) -> str:
    title = click.style(entry.name, bold=True)
    try:
        return f"{title}  {_describe(entry)}"
    except UsageError as error:
        problem = str(error)
    except (Exception, SystemExit) as error:
        problem = f"{type(error).__name__}: {error}. Repair or reinstall the package that provides it."
    return f"{title}  Unavailable. {problem}\n"


def _describe(entry: EntryPoint) -> str:
    factory = import_entry(entry)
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
        notes.append(f"default: {_as_typed(field.default)}")
    return " ".join([field.description or "", f"[{'; '.join(notes)}]" if notes else ""]).strip()


def _as_typed(value: object) -> str:
    if isinstance(value, tuple | list):
        return ",".join(map(str, value))
    return json.dumps(value) if isinstance(value, dict | bool) else str(value)
