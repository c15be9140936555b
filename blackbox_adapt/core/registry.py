"""Finding providers by name, and validating their options."""

from __future__ import annotations

import hashlib
import importlib
import json
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field, SecretStr, ValidationError

from ..errors import BbadaptError, UsageError
from ..provider import Options, Provider, ProviderInfo, ProviderSpec
from .secrets import SHORTEST_KEY, conceal, credentials_in, redact, strings

ENTRY_POINT_GROUP = "bbadapt.providers"
_IMPORT_MACHINERY = str(Path(importlib.__file__).parent) + os.sep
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
            f"{entry.name!r} cannot be imported ({describe_exception(error)}). "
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
            secrets = credentials_in(options)
            provider = factory(**options)
        else:
            typed = validate(schema, options, owner)
            hidden = {key: value for key, value in typed if isinstance(value, SecretStr)}
            secrets = [value.get_secret_value() for value in hidden.values()]
            public = typed.model_dump(mode="json", exclude_unset=True, exclude=set(hidden))
            secrets += credentials_in(public)
            provider = factory(typed)
    except BbadaptError:
        raise
    except Exception as error:
        message = redact(describe_exception(error), secrets)
        raise UsageError(f"{owner} failed to start ({message}). Check its options.") from None
    if not isinstance(provider, Provider):
        raise UsageError(
            f"{owner} gave a {type(provider).__name__}; return a Provider or from_function(...)."
        )
    if price is not None:
        provider.info = replace(provider.info, price=price)
        public["price"] = price
    provider.secrets = (*provider.secrets, *secrets)
    identity = conceal(dict(provider.info.identity), provider.secrets)
    if schema is Options and options:
        # Any of them may choose the model.
        digest = hashlib.sha256(json.dumps(options, sort_keys=True, default=repr).encode()).hexdigest()
        identity = (identity or {"factory": name}) | {"options": digest}
    provider.info = replace(provider.info, identity=identity)
    withheld = options if schema is Options else _holding_secrets(public, provider.secrets, named=secrets)
    stored = {key: value for key, value in public.items() if key not in withheld}
    provider.spec = ProviderSpec(name, stored, tuple(sorted(withheld)))
    return provider


def _holding_secrets(options: dict[str, Any], secrets: Sequence[str], named: Sequence[str]) -> list[str]:
    """A short secret counts only where it is a whole value and was given as a secret."""
    long = [secret for secret in secrets if len(secret) >= SHORTEST_KEY]
    return [
        key
        for key, value in options.items()
        if any(text and (text in named or redact(text, long) != text) for _, text in strings(value))
    ]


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
    identity = conceal({**provider.info.identity, **bound.info.identity}, provider.secrets)
    # Texts may lengthen every request, but a price that the user gave stands.
    given = provider.spec is not None and "price" in provider.spec.options
    price = provider.info.price if given or bound.info.price is None else bound.info.price
    bound.info = replace(bound.info, identity=identity, price=price)
    bound.spec, bound.secrets = provider.spec, provider.secrets
    return bound


def describe_exception(error: BaseException) -> str:
    """Its type and text, and the line of the plugin that it came from."""
    package = str(Path(__file__).parents[1]) + os.sep
    frames = traceback.extract_tb(error.__traceback__)
    outside = [f for f in frames if not f.filename.startswith((package, "<frozen", _IMPORT_MACHINERY))]
    # The first frame is the plugin's. Later ones may lie deep in a library that it calls.
    own = [frame for frame in outside if frame.filename == outside[0].filename]
    place = f", at {own[-1].filename}:{own[-1].lineno}" if own else ""
    return f"{type(error).__name__}: {error}{place}"
