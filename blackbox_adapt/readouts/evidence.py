"""Judging predictions for images that did not train them."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

#: Below this many images a class, leaving one out says nothing.
MIN_SHOTS = 3
#: Keeps a temperature finite when every image is right.
_SMOOTHING = 0.01


def enough_shots(targets: Tensor) -> bool:
    """Whether at least half of the classes have `MIN_SHOTS` images."""
    return bool((targets.bincount() >= MIN_SHOTS).float().mean() >= 0.5)


def class_balance(targets: Tensor) -> Tensor:
    """Weights with mean 1 under which every class counts the same, however many images it has."""
    weights = 1 / targets.bincount()[targets]
    return weights / weights.mean()


def miss(logits: Tensor, targets: Tensor) -> Tensor:
    """The probability of a wrong class. Unlike cross-entropy it is bounded, and gains nothing from doubt."""
    return 1 - logits.softmax(1).gather(1, targets[:, None])[:, 0]


def improves(before: Tensor, after: Tensor, errors: float = 1.0) -> bool:
    """Whether per-image losses fell by more than `errors` standard errors of their paired difference."""
    gains = before - after
    return len(gains) > 1 and float(gains.mean()) > errors * float(gains.std()) / math.sqrt(len(gains)) + 1e-4


def calibrate(logits: Tensor, targets: Tensor, weights: Tensor) -> tuple[float, float]:
    """The factor that makes `logits` best calibrated, and the weighted cross-entropy that it gives."""
    factors = torch.logspace(-1.5, 1.5, 31) / logits.std(1).mean().clamp(min=1e-3)
    losses = torch.stack(
        [F.cross_entropy(f * logits, targets, reduction="none", label_smoothing=_SMOOTHING) for f in factors]
    )
    means = losses @ weights / weights.sum()
    return float(factors[means.argmin()]), float(means.min())
