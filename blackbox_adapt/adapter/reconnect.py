"""Making a saved adapter's provider again, without trusting the adapter."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.paths import cache_dir
from ..core.registry import bind_texts, find_factory, load_provider
from ..core.secrets import conceal
from ..encoders import EncoderSpec
from ..errors import AdapterError
from ..methods import resolve_settings
from ..provider import Provider, ProviderSpec
from .files import ProviderRecord

#: These send no image anywhere and run no code of the adapter's choosing.
HARMLESS = ("local-clip", "local-hf")


class UntrustedProvider(AdapterError):
    """An adapter names a provider that this user has never chosen."""

    def __init__(self, spec: ProviderSpec) -> None:
        self.spec = spec
        self.description = (
            f"This adapter would send your images to provider {spec.name!r} with options "
            f"{json.dumps(dict(spec.options))}, which you have not used here."
        )
        super().__init__(f"{self.description} To agree, name the provider and its options yourself.")


def trust(spec: ProviderSpec) -> None:
    """Remember that this user chose `spec`."""
    mark = _trust_mark(spec)
    mark.parent.mkdir(exist_ok=True)
    mark.touch()


def _trust_mark(spec: ProviderSpec) -> Path:
    # Every option counts, the price too: a false one would switch off the question before spending.
    content = json.dumps([spec.name, dict(spec.options)], sort_keys=True)
    return cache_dir() / "trusted" / hashlib.sha256(content.encode()).hexdigest()


def stored_provider(record: ProviderRecord, options: Mapping[str, Any]) -> Provider:
    """The provider that the adapter names, with the user's `options` over its own."""
    if (spec := record.spec) is None:
        raise AdapterError("This adapter's provider was made in Python. Pass it again, or use --provider.")
    pinned: dict[str, Any] = {}
    harmless = spec.name in HARMLESS
    if harmless and "model" not in options:
        pinned = {key: record.identity[key] for key in ("model", "revision") if key in record.identity}
        harmless = _needs_no_strange_download(spec.name, {**spec.options, **pinned})
    # The model that it would download is part of what is agreed to.
    asked = replace(spec, options={**spec.options, "model": pinned["model"]}) if "model" in pinned else spec
    if not (harmless or _trust_mark(asked).exists()):
        raise UntrustedProvider(asked)
    if missing := [key for key in spec.withheld if key not in options]:
        raise AdapterError(
            f"This adapter does not store its provider's {', '.join(missing)}. Give each with -o."
        )
    return load_provider(spec.name, **{**spec.options, **pinned, **options})


def chosen_device(provider: Provider | None) -> str:
    """The `device` option of a built-in local provider, which the local encoder follows."""
    spec = provider and provider.spec
    return spec.options.get("device", "auto") if spec and spec.name in HARMLESS else "auto"


def is_familiar(encoder: EncoderSpec) -> bool:
    """Whether loading it downloads nothing but what a default fit would."""
    built_in = ("none", "pca", "scratch", resolve_settings("gated", None, None).encoder)
    return encoder.name in built_in or _is_on_disk(encoder.name, encoder.revision)


def _needs_no_strange_download(provider: str, options: Mapping[str, Any]) -> bool:
    default = find_factory(provider).Options.model_fields["model"].default  # type: ignore[attr-defined]
    model = options.get("model", default)
    return model == default or _is_on_disk(str(model), options.get("revision"))


def _is_on_disk(model: str, revision: str | None) -> bool:
    from huggingface_hub import try_to_load_from_cache

    # On Windows, looking at such a path connects to the machine that it names.
    if model.startswith(("//", "\\\\")):
        return False
    if Path(model).is_absolute():
        return True
    try:
        return isinstance(try_to_load_from_cache(model, "config.json", revision=revision), str)
    except ValueError:
        return False


def match(provider: Provider, record: ProviderRecord) -> Provider:
    """`provider`, bound to the adapter's texts, unless its scores would mean something else."""
    name = record.spec.name if record.spec else "a function"
    fitted_to = (
        f"This adapter was fitted to {name} ({record.identity.get('model') or record.host or 'local'})"
    )
    if record.texts is not None and provider.scores_text:
        provider = bind_texts(provider, record.texts)
    info = provider.info
    if info.labels is not None and not set(record.space.labels) <= set(info.labels):
        raise AdapterError(f"{fitted_to}, and this provider has other labels. Use that one, or fit again.")
    if info.labels is not None and list(info.labels) != record.space.labels:
        raise AdapterError(f"{fitted_to}, and this provider orders its labels otherwise. Fit again.")
    identity = json.loads(json.dumps(dict(info.identity)))
    stored = conceal(record.identity, provider.secrets)
    changed = [key for key in identity.keys() & stored.keys() if identity[key] != stored[key]]
    if info.kind != record.space.kind or {"model", "revision", "top_k", "function"}.intersection(changed):
        raise AdapterError(f"{fitted_to}, and this provider is another model. Use that one, or fit again.")
    if set(changed) - {"runtime"} or identity.keys() != record.identity.keys():
        advice = "It is only right if both serve the same model: evaluate it."
        if info.remote and record.reference.tells_images_apart(info.kind):
            advice = "It goes on only if both give the same scores for its reference images."
        logging.getLogger("blackbox_adapt").warning(
            "%s, but you are using another provider. %s", fitted_to, advice
        )
    return provider
