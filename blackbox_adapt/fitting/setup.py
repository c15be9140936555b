"""Everything that a fit knows before it sends an image."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..data import Task
from ..encoders import Encoder
from ..provider import Provider
from ..readouts.stack import Source, Stack, local_sources, stack
from ..settings import Settings
from .plan import Plan


@dataclass
class Setup:
    #: With its texts bound; None for an adapter that calls nothing.
    provider: Provider | None
    bound_texts: list[str] | None
    task: Task
    #: One description a class.
    texts: list[str]
    method: str
    settings: Settings
    prompt_only: bool
    seed: int
    encoder: Encoder
    #: The encoder's features of the training images.
    features: Tensor
    plan: Plan

    @property
    def targets(self) -> Tensor:
        return self.task.train.targets

    @property
    def classes(self) -> list[str]:
        return self.task.train.classes

    @property
    def size(self) -> int:
        return self.task.train.pixels.shape[1]

    @cached_property
    def local_sources(self) -> dict[str, Source]:
        return local_sources(self.features, self.encoder.views, self.targets, len(self.classes))

    @cached_property
    def local(self) -> Stack | None:
        """The local encoder alone, which costs nothing."""
        if not self.encoder.width:
            return None
        return stack(self.local_sources, self.targets, labels=0, features=self.encoder.width)

    @cached_property
    def identity(self) -> dict[str, str]:
        """A digest of each thing that must be the same for a run to be resumed."""
        provider = self.provider
        known = provider and (dict(provider.info.identity) or (provider.spec and asdict(provider.spec)))
        return {
            "data": _digest([self.task.train.digests(), self.targets.tolist(), self.classes, self.texts]),
            "provider": _digest(provider and [known, provider.info.labels, provider.info.kind]),
            "settings": _digest([self.settings.model_dump(), self.seed, asdict(self.encoder.spec)]),
        }

    @cached_property
    def test_digest(self) -> str | None:
        test = self.task.test
        return _digest([test.digests(), test.targets.tolist()]) if test else None

    @property
    def fingerprint(self) -> str:
        return _digest(self.identity)[:8]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """A context in which torch's global generator is seeded, and after which it is as the caller left it."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=list).encode()).hexdigest()[:32]
