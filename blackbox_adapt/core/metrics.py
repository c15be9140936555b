"""How good a set of predictions is."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

from pydantic import BaseModel
from torch import Tensor

_CALIBRATION_BINS = 10
_THRESHOLDS = (0.0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Coverage(BaseModel):
    """What is left when every answer with a confidence under `threshold` is withheld."""

    threshold: float
    images: int
    #: Those images as a share of all, and the accuracy on them, which is None if there are none.
    coverage: float
    accuracy: float | None


class ConfidenceBin(BaseModel):
    """The answers with a confidence from `low` to `high`: their mean confidence, and how many were right."""

    low: float
    high: float
    images: int
    confidence: float
    accuracy: float


class Evaluation(BaseModel):
    images: int
    accuracy: float
    #: Wilson's, at 95%.
    accuracy_interval: list[float]
    balanced_accuracy: float
    calibration_error: float
    #: Each class's `images`, `sensitivity` and `specificity`.
    per_class: dict[str, dict[str, int | float | None]]
    #: (true class, predicted class, images) for each pair that occurred.
    confusion: list[tuple[int, int, int]]
    coverage: list[Coverage] = []
    #: Without the bins that are empty.
    reliability: list[ConfidenceBin] = []

    def confusion_matrix(self) -> list[list[int]]:
        """Rows are true classes."""
        matrix = [[0] * len(self.per_class) for _ in self.per_class]
        for true, predicted, images in self.confusion:
            matrix[true][predicted] = images
        return matrix

    def as_json(self) -> dict[str, Any]:
        return self.model_dump() | {"confusion": self.confusion_matrix()}


def accuracy(logits: Tensor, targets: Tensor) -> float:
    return int((logits.argmax(1) == targets).sum()) / len(targets)


def wilson_interval(right: float, count: int) -> list[float]:
    """At 95%. scipy.stats has this too, but importing it doubles the start-up of every command."""
    z = NormalDist().inv_cdf(0.975)
    centre, reach = right + z * z / 2, z * math.sqrt(max(0.0, right * (count - right)) / count + z * z / 4)
    return [min(1.0, max(0.0, (centre + side * reach) / (count + z * z))) for side in (-1, 1)]


def evaluation(probabilities: Tensor, targets: Tensor, classes: Sequence[str]) -> Evaluation:
    confidence, predicted = probabilities.max(1)
    count, size = len(targets), len(classes)
    right, present, called = (
        each.bincount(minlength=size).tolist() for each in (targets[predicted == targets], targets, predicted)
    )
    per_class = {
        name: {
            "images": present[k],
            "sensitivity": right[k] / present[k] if present[k] else None,
            "specificity": 1 - (called[k] - right[k]) / (count - present[k]) if present[k] < count else None,
        }
        for k, name in enumerate(classes)
    }
    recalls = [hits / images for hits, images in zip(right, present, strict=True) if images]
    bins = _reliability(confidence.double(), predicted == targets)
    pairs = Counter(zip(targets.tolist(), predicted.tolist(), strict=True))
    return Evaluation(
        images=count,
        accuracy=sum(right) / count,
        accuracy_interval=wilson_interval(sum(right), count),
        balanced_accuracy=sum(recalls) / len(recalls),
        calibration_error=sum(each.images * abs(each.confidence - each.accuracy) for each in bins) / count,
        per_class=per_class,
        confusion=[(true, called, images) for (true, called), images in sorted(pairs.items())],
        coverage=[_coverage(confidence.double(), predicted == targets, each) for each in _THRESHOLDS],
        reliability=bins,
    )


def _coverage(confidence: Tensor, right: Tensor, threshold: float) -> Coverage:
    kept = right[confidence >= threshold]
    return Coverage(
        threshold=threshold,
        images=len(kept),
        coverage=len(kept) / len(right),
        accuracy=int(kept.sum()) / len(kept) if len(kept) else None,
    )


def _reliability(confidence: Tensor, right: Tensor) -> list[ConfidenceBin]:
    bins = (confidence * _CALIBRATION_BINS).long().clamp(max=_CALIBRATION_BINS - 1)
    return [
        ConfidenceBin(
            low=number / _CALIBRATION_BINS,
            high=(number + 1) / _CALIBRATION_BINS,
            images=int((bins == number).sum()),
            confidence=float(confidence[bins == number].mean()),
            accuracy=float(right[bins == number].double().mean()),
        )
        for number in bins.unique().tolist()
    ]
