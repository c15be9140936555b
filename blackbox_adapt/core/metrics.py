"""How good a set of predictions is."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import torch
from torch import Tensor

_CALIBRATION_BINS = 10


def accuracy(logits: Tensor, targets: Tensor) -> float:
    return int((logits.argmax(1) == targets).sum()) / len(targets)


def wilson_interval(right: int, count: int) -> list[float]:
    """At 95%. scipy.stats has this too, but importing it doubles the start-up of every command."""
    z = NormalDist().inv_cdf(0.975)
    centre, reach = right + z * z / 2, z * math.sqrt(right * (count - right) / count + z * z / 4)
    return [min(1.0, max(0.0, (centre + side * reach) / (count + z * z))) for side in (-1, 1)]


def evaluation(logits: Tensor, targets: Tensor, classes: Sequence[str]) -> dict[str, Any]:
    """Accuracy with its 95% Wilson interval, and the rest. Confusion rows are true classes."""
    confidence, predicted = logits.softmax(1).max(1)
    count, size = len(targets), len(classes)
    confusion = (targets * size + predicted).bincount(minlength=size * size).view(size, size)
    right, present, called = confusion.diag().tolist(), confusion.sum(1).tolist(), confusion.sum(0).tolist()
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
    return {
        "images": count,
        "accuracy": sum(right) / count,
        "accuracy_interval": wilson_interval(sum(right), count),
        "balanced_accuracy": sum(recalls) / len(recalls),
        "calibration_error": float(overconfidence.abs().sum()) / count,
        "per_class": per_class,
        "confusion": confusion.tolist(),
    }
