"""Telling a changed model from a provider's own noise."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Sequence
from statistics import median
from typing import TypeAlias

import numpy as np

from ..errors import ProviderError
from ..provider import ScoreKind

#: The most images in one check of the model.
DRIFT_CHECKS = 8
#: A reply as it is compared and kept for reference: its highest scores, by label.
Digest: TypeAlias = dict[str, float]
_DIGEST_LABELS = 32
#: Replies to one image that are this close come from a provider without noise.
STEADY = 0.1
#: Noise can make one gap of this many usual ones, but a change needs them in every repeat of two images.
_NOISE_FACTOR = 2


class ModelChanged(ProviderError):
    """Going on would mix the scores of two models."""

    def __init__(self, evidence: str) -> None:
        super().__init__(
            f"The provider's model has changed: {evidence}. Old and new scores cannot be mixed, "
            "so go back to the earlier model, or fit again with --fresh."
        )


def digest(row: np.ndarray | dict[str, float], labels: Sequence[str] | None) -> Digest:
    if isinstance(row, dict):
        return dict(heapq.nlargest(_DIGEST_LABELS, row.items(), key=lambda pair: pair[1]))
    highest = np.argsort(-row, kind="stable")[:_DIGEST_LABELS].tolist()
    return {labels[column] if labels else str(column): float(str(row[column])) for column in highest}


def gap(old: Digest, new: Digest, kind: ScoreKind, *, strict: bool = False) -> float:
    """How far apart two replies are. 1 is what rounding, half precision and other batch shapes can do.

    If `strict`, small probabilities count too: a factor of e between them is a gap of 1.
    """
    if not old.keys() & new.keys():
        return math.inf if old or new else 0.0
    # A label that only one reply lists is, in the other, at most at the cut-off.
    either = {**old, **new}
    pair = np.array(
        [[row.get(label, min(score, *row.values())) for label, score in either.items()] for row in (old, new)]
    )
    steps = (10.0**-n for n in range(1, 7) if (np.abs(pair - pair.round(n)) <= 1e-6 * np.abs(pair)).all())
    step, largest = next(steps, 0.0), float(np.abs(pair).max())
    allowed = step + (0.05 + 0.015 * largest if kind == "logits" else 0.06 * largest)
    distance = float(np.ptp(pair, axis=0).max()) / allowed
    if strict and kind != "logits":
        return max(distance, float(np.ptp(np.log(pair.clip(min=0) + 2 * step + 1e-5), axis=0).max()))
    return distance


def noise_in(pairs: Iterable[tuple[Digest, Digest]], kind: ScoreKind) -> float:
    """The usual gap between two replies to one image; 0 if there is none. One odd reply does not move it."""
    overlapping = [pair for pair in pairs if gap(*pair, kind) < math.inf]
    if not overlapping or median(gap(*pair, kind, strict=True) for pair in overlapping) <= STEADY:
        return 0.0
    return max(STEADY, median(gap(*pair, kind) for pair in overlapping))


def agree(old: Iterable[Digest], new: Iterable[Digest], kind: ScoreKind, noise: float) -> bool:
    """Whether one model could have given one of the `old` and one of the `new` replies to the same image."""
    new = list(new)
    return any(
        gap(one, other, kind, strict=not noise) <= 1 + _NOISE_FACTOR * noise for one in old for other in new
    )


def is_bare(reply: Digest) -> bool:
    """Noise can flip a bare label or empty a reply, and leaves no score to measure it by."""
    return set(reply.values()) <= {1.0}
