"""Finding providers by name, and validating their options."""

from __future__ import annotations

import hashlib
import json
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field, SecretStr, ValidationError

from ..errors import BbadaptError, UsageError
from ..provider import Options, Provider, ProviderInfo, ProviderSpec

ENTRY_POINT_GROUP = "bbadapt.providers"
Model = TypeVar("Model", bound=BaseModel)


class _Price(Options):
    price: float = Field(ge=0)


def installed_providers() -> dict[str, EntryPoint]:
    """By name, in order. Each call reads the metadata of every installed package."""
    found = entry_points(group=ENTRY_POINT_GROUP)
    return {name: found[name] for name in sorted(found.names)}


def find_factory(name: str) -> Callable[..., Provider]:
    """The class or function behind an installed provider's name, or behind `module:factory`."""
    if ":" in name:
        return import_named(name)
    if name not in (installed := installed_providers()):
        raise UsageError(f"Unknown provider {name!r}. Use {', '.join(installed)} or module:factory.")
    return import_entry(installed[name])


def import_named(name: str) -> Any:
    """The object that `module:attribute` names."""
    # A console script, unlike `python`, does not look in the working directory.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    if not EntryPoint.pattern.match(name):
        raise UsageError(f"{name!r} is not of the form module:name.")
    return import_entry(EntryPoint(name, name, ENTRY_POINT_GROUP))


def import_entry(entry: EntryPoint) -> Any:
    try:
        return entry.load()
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"{entry.name!r} cannot be imported ({type(error).__name__}: {error}). "
            "Check the name, or repair or reinstall the package that provides it."
        ) from error


def validate(schema: type[Model], values: dict[str, Any], owner: str) -> Model:
    """Build `schema` from what a user typed, with one line that lists every mistake."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = ".".join(map(str, problem["loc"]))
            if problem["type"] == "extra_forbidden":
                problems.append(f"unknown option {key!r} (it has: {', '.join(schema.model_fields)})")
            elif problem["type"] == "missing":
                problems.append(f"option {key!r} is required")
            else:
                message = problem["msg"].removeprefix("Value error, ")
                problems.append(f"{key}: {message}" if key else message)
        raise UsageError(f"{owner}: {'; '.join(problems)}.") from None


def load_provider(name: str, /, **options: Any) -> Provider:
    """Make the provider `name`. Every provider also takes `price`, in US dollars an image."""
    provider = _make_provider(name, dict(options))
    provider.remake = partial(_remake, name, options, provider.spec)
    return provider


def _remake(name: str, options: dict[str, Any], spec: ProviderSpec | None, info: ProviderInfo) -> Provider:
    """The provider that had `info`, in another process. That one's hardware and environment apply."""
    if {"model", "revision"} <= getattr(find_factory(name), "Options", Options).model_fields.keys():
        # A model's name may have moved on to other weights.
        options = options | {key: info.identity[key] for key in ("model", "revision") if key in info.identity}
    provider = load_provider(name, **options)
    if provider.scores_text and info.labels and info.labels != provider.info.labels:
        provider = bind_texts(provider, info.labels)
    provider.info, provider.spec = replace(provider.info, price=info.price, rate=info.rate), spec
    return provider


def _make_provider(name: str, options: dict[str, Any]) -> Provider:
    factory = find_factory(name)
    owner = f"Provider {name}"
    price = validate(_Price, {"price": options.pop("price")}, owner).price if "price" in options else None
    schema = getattr(factory, "Options", Options)
    public: dict[str, Any] = {}
    secrets: list[str] = []
    try:
        if schema is Options:
            # Nothing says which untyped options are secret, so none is stored.
            provider = factory(**options)
        else:
            typed = validate(schema, options, owner)
            hidden = {key: value for key, value in typed if isinstance(value, SecretStr)}
            secrets = [value.get_secret_value() for value in hidden.values()]
            public = typed.model_dump(mode="json", exclude_unset=True, exclude=set(hidden))
            provider = factory(typed)
    except BbadaptError:
        raise
    except Exception as error:
        message = redact(f"{type(error).__name__}: {error}", secrets)
        raise UsageError(f"{owner} failed to start ({message}). Check its options.") from None
    if not isinstance(provider, Provider):
        raise UsageError(
            f"{owner} gave a {type(provider).__name__}; return a Provider or from_function(...)."
        )
    if price is not None:
        provider.info = replace(provider.info, price=price)
        public["price"] = price
    withheld = tuple(sorted(options)) if schema is Options else ()
    if withheld:
        # Any of them may choose the model.
        digest = hashlib.sha256(json.dumps(options, sort_keys=True, default=repr).encode()).hexdigest()
        identity = dict(provider.info.identity) or {"factory": name}
        provider.info = replace(provider.info, identity=identity | {"options": digest})
    provider.spec = ProviderSpec(name, public, withheld)
    provider.secrets = (*provider.secrets, *secrets)
    return provider


def as_provider(provider: Provider | str | None) -> Provider | None:
    if isinstance(provider, str):
        return None if provider == "none" else load_provider(provider)
    if provider is not None and not isinstance(provider, Provider):
        raise UsageError("Give a provider's name, or the result of load_provider(...) or from_function(...).")
    return provider


def bind_texts(provider: Provider, texts: Sequence[str]) -> Provider:
    """`provider.with_texts`, keeping what `load_provider` set even if a plugin builds its copy anew."""
    bound = provider.with_texts(texts)
    bound.remake = provider.remake
    identity = {**provider.info.identity, **bound.info.identity}
    bound.info = replace(bound.info, identity=identity, price=provider.info.price)
    bound.spec, bound.secrets = provider.spec, provider.secrets
    return bound


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
