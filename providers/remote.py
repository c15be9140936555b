"""Options and option types that the remote providers share."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from importlib.util import find_spec
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, SecretStr, StringConstraints

from blackbox_adapt.core.secrets import PLACEHOLDER, credentials_in, map_strings, names_a_credential, strings
from blackbox_adapt.errors import UsageError
from blackbox_adapt.provider import Options

from .urls import digest


def _from_json(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value


def _split(value: Any) -> Any:
    """A JSON list, or items on lines, or items between commas."""
    if not isinstance(value, str) or value.lstrip().startswith("["):
        return _from_json(value)
    return [item.strip() for item in value.strip().split("\n" if "\n" in value else ",")]


FromJson = BeforeValidator(_from_json)
FromList = BeforeValidator(_split)
Names = Annotated[list[Annotated[str, Field(min_length=1)]], FromList, Field(min_length=1)]
# Capitals only, so that a key pasted in place of a variable's name is refused and not repeated.
Variable = Annotated[str, StringConstraints(pattern=r"^[A-Z_][A-Z0-9_]*$")]


def concurrency_field(default: int) -> Any:
    return Field(default, ge=1, le=1024, description="The most requests to have under way at once.")


def timeout_field(default: float) -> Any:
    return Field(default, gt=0, description="Seconds to wait for one request.")


class RemoteOptions(Options):
    # Listing the providers needs only the fields, so validators are built on first use.
    model_config = ConfigDict(defer_build=True)

    concurrency: int = concurrency_field(32)
    timeout: float = timeout_field(60)

    def secrets(self) -> list[str]:
        """What the options' placeholders stand for, and any key that is written out in them."""
        return [*self._placeholders().values(), *credentials_in(dict(self))]

    def placeholder_identity(self) -> dict[str, str]:
        """A key may be rotated freely, but another variable may choose the model."""
        choosing = {
            name: value for name, value in self._placeholders().items() if not names_a_credential(name)
        }
        return {"environment": digest(json.dumps(choosing, sort_keys=True))} if choosing else {}

    def _placeholders(self) -> dict[str, str]:
        names = {name for _, text in strings(dict(self)) for name in PLACEHOLDER.findall(text)}
        return {name: from_environment(name) for name in sorted(names)}


class KeyOptions(RemoteOptions):
    api_key: SecretStr | None = Field(None, description="The API key; an adapter does not keep it.")
    api_key_env: Variable | None = Field(None, description="The environment variable that holds the key.")

    def key(self) -> str | None:
        if self.api_key is not None:
            return _header_value(self.api_key.get_secret_value(), "api_key")
        return from_environment(self.api_key_env) if self.api_key_env else None


def from_environment(variable: str) -> str:
    if not os.environ.get(variable, "").strip():
        raise UsageError(f"The environment variable {variable} is not set. Export it and run again.")
    return _header_value(os.environ[variable], variable)


def fill_placeholders(value: Any, escape: Callable[[str], str] = str) -> Any:
    """An option's value, with each `{env:NAME}` in its strings replaced by that variable."""
    return map_strings(
        value, lambda text: PLACEHOLDER.sub(lambda name: escape(from_environment(name[1])), text)
    )


def _header_value(value: str, source: str) -> str:
    # HTTP libraries would quote a bad value, escaped beyond the reach of redaction.
    value = value.strip()
    if not (value.isascii() and value.isprintable()):
        raise UsageError(f"{source} holds a line break or a character that is not ASCII. Copy it again.")
    return value


def missing_extra(module: str, package: str, extra: str) -> str | None:
    """How to install an SDK, if it is absent. It is not imported."""
    try:
        if find_spec(module):
            return None
    except ImportError:
        pass
    return f"This provider needs the `{extra}` extra: run `pip install {package}`."
