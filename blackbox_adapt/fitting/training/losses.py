"""Losses from N x classes logits and N targets to one value an image."""

import math

import torch.nn.functional as F
from torch import Tensor


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits, targets, reduction="none")


def focal(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy that fades, with exponent 2, for images that are already right."""
    loss = cross_entropy(logits, targets)
    return (-loss).expm1().square() * loss


def hinge(logits: Tensor, targets: Tensor) -> Tensor:
    """ZOO's hinge: how far the best wrong class is from trailing the right one by a margin of 1."""
    best_wrong = logits.scatter(1, targets[:, None], -math.inf).amax(1)
    return (best_wrong - logits.gather(1, targets[:, None])[:, 0] + 1).clamp(min=0)


LOSSES = {"cross-entropy": cross_entropy, "focal": focal, "hinge": hinge}
