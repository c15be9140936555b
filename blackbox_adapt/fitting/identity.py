"""What must be the same for a folder to hold the same fit."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..core.secrets import reveal
from ..data import LabelledImages
from ..data.loading import digest as image_digest
from ..encoders import EncoderSpec
from ..provider import Provider
from ..settings import Settings
from .teaching.pool import Pool


@dataclass(frozen=True)
class FitIdentity:
    #: The data, the provider and the settings, as a run's record stores them.
    current: dict[str, Any]
    #: The digests that format 1 may have stored for this fit.
    format_1: list[dict[str, str]]

    @classmethod
    def of(
        cls,
        train: LabelledImages,
        texts: list[str],
        pool: Pool,
        provider: Provider | None,
        bound: Provider | None,
        settings: Settings,
        encoder: EncoderSpec,
        seed: int,
        tolerance: float,
    ) -> FitIdentity:
        """`bound` is `provider` with the classes' texts."""
        digests, targets, values = train.digests(), train.targets.tolist(), settings.model_dump()
        data: dict[str, Any] = {
            name: {"text": text, "images": []} for name, text in zip(train.classes, texts, strict=True)
        }
        for image, target in zip(digests, targets, strict=True):
            data[train.classes[target]]["images"].append(image)
        current = {
            "data": data,
            "unlabelled images": _describe_pool(pool) if pool else None,
            "provider": _provider_digest(provider),
            "settings": values | {"seed": seed, "encoder": asdict(encoder), "tolerance": tolerance},
        }
        # A later setting is left out only where it is off, as it was then.
        values_in_format_1 = {
            key: value for key, value in values.items() if key != "main_components" or value
        }
        encoder_in_format_1 = {"name": encoder.name, "output": encoder.output, "revision": encoder.revision}
        format_1 = [
            {
                "data": format_1_data_digest(data),
                "provider": _provider_digest(bound),
                "settings": digest([values_in_format_1 | {"captions": captions}, seed, encoder_in_format_1]),
            }
            for captions in (True, False)
        ]
        return cls(current, format_1)

    def folder(self, parent: Path, prefix: str) -> Path:
        """The folder that is named after this fit: the one that holds it already, if one does."""
        names = [parent / f"{prefix}-{fingerprint(each)}" for each in (self.current, *self.format_1)]
        return next((name for name in names if name.exists()), names[0])


def only_adds(earlier: dict[str, Any], later: dict[str, Any]) -> bool:
    """Whether `later` differs from `earlier` only by more images or classes, or by other unlabelled ones."""
    if earlier == later or any(earlier.get(key) != later[key] for key in ("provider", "settings")):
        return False
    old, new, pool = earlier["data"], later["data"], earlier["unlabelled images"]
    labelled = {image for each in new.values() for image in each["images"]}
    return (
        isinstance(old, dict)
        # Unlabelled images that are gone without having been labelled were probably forgotten.
        and bool(later["unlabelled images"] or not pool or labelled.intersection(pool["sample"]))
        and all(
            name in new and each["text"] == new[name]["text"] and {*each["images"]} <= {*new[name]["images"]}
            for name, each in old.items()
        )
    )


def same_pool(earlier: dict[str, Any] | None, later: dict[str, Any] | None) -> bool:
    """Labelling one of the files takes it out of the sample, so the samples need only overlap."""
    if not (earlier and later):
        return earlier == later
    return earlier["names"] == later["names"] and not set(earlier["sample"]).isdisjoint(later["sample"])


def format_1_data_digest(data: dict[str, Any]) -> str:
    images = [(image, target) for target, each in enumerate(data.values()) for image in each["images"]]
    columns = [[image for image, _ in images], [target for _, target in images]]
    return digest([*columns, list(data), [each["text"] for each in data.values()]])


def fingerprint(identity: dict[str, Any]) -> str:
    return digest(identity)[:8]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=list).encode()).hexdigest()[:32]


def _describe_pool(pool: Pool) -> dict[str, Any]:
    """The files' names, wherever they lie, and a sample of the pixels: reading all would take too long."""
    names = sorted(Path(item.name).name for item in pool.items)
    return {"names": digest(names), "sample": list(map(image_digest, pool.examples))}


def _provider_digest(provider: Provider | None) -> str:
    identity = provider and reveal(dict(provider.info.identity), provider.secrets)
    known = provider and (identity or (provider.spec and asdict(provider.spec)))
    return digest(provider and [known, provider.info.labels, provider.info.kind])
