"""The part that remote text-scoring providers share."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import TypeVar

from blackbox_adapt.errors import UsageError
from blackbox_adapt.provider import Provider

P = TypeVar("P", bound=Provider)


def bound_copy(provider: P, texts: Sequence[str]) -> P:
    """A copy that has `texts` as its labels and shares the original's connections."""
    if not texts or len(set(texts)) < len(texts):
        raise UsageError("The texts to score must be one or more, and all different. Check --labels.")
    bound = copy(provider)
    identity = {**provider.info.identity, "texts": list(texts)}
    bound.info = replace(provider.info, labels=list(texts), identity=identity)
    return bound


def bound_texts(provider: Provider) -> Sequence[str]:
    if not provider.info.labels:
        raise UsageError("This provider scores texts and has none yet. Call with_texts first.")
    return provider.info.labels
