"""What must be the same for a folder to hold the same fit."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..core.secrets import reveal
from ..data import LabelledImages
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
            "unlabelled images": digest(sorted(item.name for item in pool.items)) if pool else None,
            "provider": _provider_digest(provider),
            "settings": values | {"seed": seed, "encoder": asdict(encoder), "tolerance": tolerance},
        }
        format_1 = [
            {
                "data": digest([digests, targets, train.classes, texts]),
                "provider": _provider_digest(bound),
                "settings": digest([values | {"captions": captions}, seed, asdict(encoder)]),
            }
            for captions in (True, False)
        ]
        return cls(current, format_1)

    def folder(self, parent: Path, prefix: str) -> Path:
        """The folder that is named after this fit: the one that holds it already, if one does."""
        names = [parent / f"{prefix}-{fingerprint(each)}" for each in (self.current, *self.format_1)]
        return next((name for name in names if name.exists()), names[0])


def fingerprint(identity: dict[str, Any]) -> str:
    return digest(identity)[:8]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=list).encode()).hexdigest()[:32]


def _provider_digest(provider: Provider | None) -> str:
    identity = provider and reveal(dict(provider.info.identity), provider.secrets)
    known = provider and (identity or (provider.spec and asdict(provider.spec)))
    return digest(provider and [known, provider.info.labels, provider.info.kind])
