"""The one place that says how good a classifier is, and whether another is better."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from scipy.special import stdtrit
from torch import Tensor

from ..readouts.calibration import calibrate
from ..readouts.labels import Labels

#: Chances of approving a candidate that is no better. `LIKELY` is for choices that are cheap to get wrong,
#: `CLEAR` for claims, and `BEYOND_SEARCH` for the best of the many candidates that these images have seen.
#: `EVEN` asks only that the candidate is ahead.
EVEN, LIKELY, CLEAR, BEYOND_SEARCH = 0.5, 0.16, 0.025, 0.003
#: A smaller fall in the loss is rounding.
_NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class Estimate:
    #: The mean of the classes' accuracies.
    accuracy: float
    images: int


@dataclass(frozen=True)
class Judge:
    """Judges logits for some training images, one row an image, from classifiers that they did not train.

    Every class counts the same, and a group of copies counts as one image.
    """

    labels: Labels

    def on(self, rows: Tensor) -> Judge:
        """The judge of logits for `rows` alone."""
        return Judge(self.labels.take(rows))

    def loss(self, logits: Tensor) -> float:
        return self.mean(self._brier(logits))

    def mean(self, values: Tensor) -> float:
        weights = self.labels.weights
        return float(weights @ values.float() / weights.sum())

    def calibrated(self, logits: Tensor) -> Tensor:
        """`logits` at their best temperature, so that neither boldness nor doubt passes for skill."""
        return logits * calibrate(logits, self.labels.targets, self.labels.weights)[0]

    def prefers(self, candidate: Tensor, incumbent: Tensor, *, risk: float = LIKELY) -> bool:
        """A one-sided paired t-test, which approves an equal `candidate` with a chance of about `risk`."""
        return self._significant(self._brier(incumbent) - self._brier(candidate), risk)

    def clarity(self, candidate: Tensor, incumbent: Tensor) -> float:
        """The mean gain that `finds_clearer` tests, as a share of its root mean square."""
        gains = self._margins(candidate) - self._margins(incumbent)
        return self.mean(gains) / math.sqrt(self.mean(gains.square()) + _NEGLIGIBLE)

    def finds_clearer(self, candidate: Tensor, incumbent: Tensor, *, risk: float) -> bool:
        """The same test of how far the right class's logit is above the mean, which every image shows.

        The loss moves only on the few images near a boundary, so it needs several times as many. A margin is
        no proper score: it shows that a change is real, and `prefers` that it is worth having.
        """
        return self._significant(self._margins(candidate) - self._margins(incumbent), risk)

    def _significant(self, gains: Tensor, risk: float) -> bool:
        _, group = self.labels.groups.unique(return_inverse=True)
        if (count := len(group.unique())) < 2:
            return False
        shares = self.labels.weights / self.labels.weights.sum()
        gain = float(shares @ gains)
        # Copies err together, so their deviations add up before they are squared.
        variance = float(group.bincount(shares * (gains - gain)).square().sum()) * count / (count - 1)
        # A rare class's few images carry much of the weight, and so count as a smaller sample.
        freedom = max(1.0, 1 / float(group.bincount(shares).square().sum()) - 1)
        return gain > float(stdtrit(freedom, 1 - risk)) * math.sqrt(variance) + _NEGLIGIBLE

    def estimate(self, logits: Tensor) -> Estimate | None:
        if not len(logits):
            return None
        # Rounded, so that a perfect score is exactly 1.
        return Estimate(round(self.mean(logits.argmax(1) == self.labels.targets), 6), len(logits))

    def _margins(self, logits: Tensor) -> Tensor:
        return logits.gather(1, self.labels.targets[:, None])[:, 0] - logits.mean(1)

    def _brier(self, logits: Tensor) -> Tensor:
        """Proper, so that only honest confidences minimise it, and bounded, so that no outlier decides."""
        wanted = F.one_hot(self.labels.targets, logits.shape[1])
        return torch.square(logits.softmax(1) - wanted).sum(1)
