"""The one module that every readout and label mapping ends as."""

from __future__ import annotations

import torch
from torch import Tensor, nn


class Readout(nn.Module):
    """A linear map from log scores and local features to calibrated class logits.

    If `pooled`, the map averages probabilities instead of their logarithms, as BAR's does.
    """

    score_weight: Tensor
    feature_weight: Tensor
    bias: Tensor
    scale: Tensor

    def __init__(self, labels: int, features: int, classes: int, *, pooled: bool = False) -> None:
        super().__init__()
        self.pooled = pooled
        self.register_buffer("score_weight", torch.zeros(labels, classes))
        self.register_buffer("feature_weight", torch.zeros(features, classes))
        self.register_buffer("bias", torch.zeros(classes))
        self.register_buffer("scale", torch.ones(()))

    @property
    def reads_features(self) -> bool:
        return len(self.feature_weight) > 0

    def forward(self, scores: Tensor, features: Tensor | None = None) -> Tensor:
        if self.pooled:
            logits = (scores.softmax(1) @ self.score_weight).clamp(min=1e-30).log()
        else:
            logits = scores @ self.score_weight
        if self.reads_features:
            assert features is not None
            logits = logits + features @ self.feature_weight
        return (logits + self.bias) * self.scale
