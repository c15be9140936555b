"""Scaling logits so that their confidences come true."""

import torch
from torch import Tensor

#: Keeps the factor finite when every image is right.
_SMOOTHING = 0.01


def calibrate(logits: Tensor, targets: Tensor, weights: Tensor) -> tuple[float, float]:
    """The factor that makes `logits` best calibrated, and the weighted cross-entropy that it gives."""
    factors = torch.logspace(-1.5, 1.5, 31) / logits.std(1).mean().clamp(min=1e-3)
    right = (1 - _SMOOTHING) * logits.gather(1, targets[:, None])[:, 0] + _SMOOTHING * logits.mean(1)
    losses = torch.stack([(factor * logits).logsumexp(1) - factor * right for factor in factors])
    means = losses @ weights / weights.sum()
    return float(factors[means.argmin()]), float(means.min())
