"""How good a set of predictions is."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import torch
from pydantic import BaseModel
from torch import Tensor

_CALIBRATION_BINS = 10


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


def wilson_interval(right: int, count: int) -> list[float]:
    """At 95%. scipy.stats has this too, but importing it doubles the start-up of every command."""
    z = NormalDist().inv_cdf(0.975)
    centre, reach = right + z * z / 2, z * math.sqrt(right * (count - right) / count + z * z / 4)
    return [min(1.0, max(0.0, (centre + side * reach) / (count + z * z))) for side in (-1, 1)]


def evaluation(logits: Tensor, targets: Tensor, classes: Sequence[str]) -> Evaluation:
    confidence, predicted = logits.softmax(1).max(1)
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
    bins = (confidence * _CALIBRATION_BINS).long().clamp(max=_CALIBRATION_BINS - 1)
    overconfidence = torch.zeros(_CALIBRATION_BINS).index_add(
        0, bins, confidence - (predicted == targets).float()
    )
    pairs = Counter(zip(targets.tolist(), predicted.tolist(), strict=True))
    return Evaluation(
        images=count,
        accuracy=sum(right) / count,
        accuracy_interval=wilson_interval(sum(right), count),
        balanced_accuracy=sum(recalls) / len(recalls),
        calibration_error=float(overconfidence.abs().sum()) / count,
        per_class=per_class,
        confusion=[(true, called, images) for (true, called), images in sorted(pairs.items())],
    )
