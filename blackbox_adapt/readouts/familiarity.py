"""Telling images that are like the training images from those that are not, without examples of those."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from .labels import Labels

_RANK = 32
#: Variation along a kept direction is measured against this share of all variation.
_NOISE = 0.01
#: The share of left-out training images that count as fully familiar.
_FAMILIAR = 0.9
#: Familiarity falls to nothing over this part of the gap between a usual image and the last fully familiar.
_RAMP = 0.6
#: Above zero, so that the classes keep their order.
_LEAST = 0.01
_FOLDS = 4


class Familiarity(nn.Module):
    """Features -> 1 for an image like the training images, falling towards 0 for others.

    It measures the distance to the few directions along which the training images vary most. Those and their
    mean are all that it stores, so a shared adapter holds no image's own features.
    """

    mean: Tensor
    directions: Tensor
    #: The distance at which it begins to fall, and over which it does.
    ramp: Tensor

    def __init__(self, views: Mapping[str, slice]) -> None:
        """It reads the first of an encoder's `views`, which describes the image as a whole."""
        super().__init__()
        self.columns = columns = next(iter(views.values()))
        self.register_buffer("mean", torch.zeros(columns.stop - columns.start))
        self.register_buffer("directions", torch.zeros(len(self.mean), _RANK))
        self.register_buffer("ramp", torch.ones(2))

    def forward(self, features: Tensor) -> Tensor:
        return self._rate(self._distances(features))

    def temper(self, probabilities: Tensor, features: Tensor) -> Tensor:
        """Scaled down for an unfamiliar image. What they lack of 1 is the chance that it is of no class."""
        return probabilities * self(features)[:, None]

    def learn(self, features: Tensor, labels: Labels) -> Tensor:
        """Fit to the training images, and return what each gets when it and its copies are left out."""
        distances, fold = torch.zeros(len(labels)), labels.groups.unique(return_inverse=True)[1] % _FOLDS
        for rows in (fold == number for number in fold.unique()):
            self._summarise(features[~rows], labels.weights[~rows])
            distances[rows] = self._distances(features[rows])
        self._summarise(features, labels.weights)
        usual, far = np.quantile(
            distances.numpy(), [0.5, _FAMILIAR], weights=labels.weights.numpy(), method="inverted_cdf"
        )
        self.ramp.copy_(torch.tensor([far, _RAMP * max(far - usual, far / 5, 1e-6)]))
        return self._rate(distances)

    def _summarise(self, features: Tensor, weights: Tensor) -> None:
        shares, view = weights / weights.sum(), features[:, self.columns]
        self.mean.copy_(shares @ view)
        _, spread, directions = torch.linalg.svd(shares.sqrt()[:, None] * (view - self.mean), False)
        # Half as many directions as images, so that no image can be rebuilt from them.
        count, variance = min(_RANK, len(view) // 2, len(spread)), spread.square()
        explained = variance / (variance + _NOISE * variance.sum() + 1e-12)
        self.directions.zero_()
        self.directions[:, :count] = (directions.T * explained.sqrt())[:, :count]

    def _distances(self, features: Tensor) -> Tensor:
        offsets = features[:, self.columns] - self.mean
        return offsets.square().sum(1) - (offsets @ self.directions).square().sum(1)

    def _rate(self, distances: Tensor) -> Tensor:
        return (1 - (distances - self.ramp[0]) / self.ramp[1]).clamp(_LEAST, 1.0)
