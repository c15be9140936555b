"""How good a set of predictions is."""

from collections.abc import Sequence
from typing import Any

import torch
from scipy.stats import binomtest
from torch import Tensor

_CALIBRATION_BINS = 10


def accuracy(logits: Tensor, targets: Tensor) -> float:
    return int((logits.argmax(1) == targets).sum()) / len(targets)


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
    interval = binomtest(sum(right), count).proportion_ci(method="wilson")
    bins = (confidence * _CALIBRATION_BINS).long().clamp(max=_CALIBRATION_BINS - 1)
    overconfidence = torch.zeros(_CALIBRATION_BINS).index_add(
        0, bins, confidence - (predicted == targets).float()
    )
    return {
        "images": count,
        "accuracy": sum(right) / count,
        "accuracy_interval": [float(interval.low), float(interval.high)],
        "balanced_accuracy": sum(recalls) / len(recalls),
        "calibration_error": float(overconfidence.abs().sum()) / count,
        "per_class": per_class,
        "confusion": confusion.tolist(),
    }
