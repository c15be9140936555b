"""Telling a changed model from numerical noise."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..errors import ProviderError
from ..provider import ScoreKind
from .replies import Row

#: Images that are resent, once for each layer, before replies that carry no version are reused.
DRIFT_CHECKS = 3


class ModelChanged(ProviderError):
    """Going on would mix the scores of two models."""

    def __init__(self, evidence: str) -> None:
        super().__init__(
            f"The provider's model has changed: {evidence}. "
            "Old and new scores cannot be mixed; start again with --fresh."
        )


def _tolerance(scores: np.ndarray, kind: ScoreKind) -> float:
    """What half precision and other batch shapes do to scores, and one step of their rounding."""
    largest = float(np.abs(scores).max())
    noise = 0.05 + 0.015 * largest if kind == "logits" else 0.06 * largest
    steps = (10.0**-n for n in range(1, 7) if np.allclose(scores, scores.round(n), rtol=1e-6, atol=0))
    return noise + next(steps, 0.0)


def agree(old: Row, new: Row, kind: ScoreKind) -> bool:
    """Whether one model could have given both replies to one image."""
    if isinstance(old, np.ndarray) and isinstance(new, np.ndarray):
        return old.shape == new.shape and bool(
            np.abs(old - new).max() <= _tolerance(np.concatenate([old, new]), kind)
        )
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return False
    if not (shared := old.keys() & new.keys()):
        return not old and not new
    tolerance = _tolerance(np.array([*old.values(), *new.values()]), kind)
    # A label near the cut-off of a truncated reply may come and go.
    return all(abs(old[label] - new[label]) <= tolerance for label in shared) and all(
        max((one[label] for label in one.keys() - shared), default=-np.inf) <= min(other.values()) + tolerance
        for one, other in ((old, new), (new, old))
    )


def drifted(pairs: Sequence[tuple[Row, Row]], kind: ScoreKind) -> bool:
    """Whether old and new replies to the same images show a change of model."""
    differing = [pair for pair in pairs if not agree(*pair, kind)]
    if len(differing) == 1 and len(pairs) >= DRIFT_CHECKS:
        # Noise can flip one bare label, or empty one reply, and leaves no score to measure it by.
        return not any(isinstance(row, dict) and set(row.values()) <= {1.0} for row in differing[0])
    return bool(differing)
