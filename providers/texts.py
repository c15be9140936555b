"""The part that text-scoring providers share."""

from __future__ import annotations

import logging
from collections.abc import Hashable, Mapping, Sequence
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


def require_distinct(readings: Mapping[str, Hashable], cause: str) -> None:
    """`readings` has what the model makes of each class's text."""
    alike: dict[Hashable, list[str]] = {}
    for name, reading in readings.items():
        alike.setdefault(reading, []).append(name)
    if groups := [_listed(names) for names in alike.values() if len(names) > 1]:
        raise UsageError(
            f"The classes {' and also '.join(groups[:3])} share the text that the model reads, so it cannot "
            f"tell them apart. {cause} Give each its own text in a class,text file (--labels)."
        )


def note(classes: Sequence[str], problem: str) -> None:
    if classes:
        logging.getLogger("blackbox_adapt").warning("The text for %s %s.", _listed(classes), problem)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
