"""Ridge regression onto classes, with exact cross-validation at the price of one fit."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from .calibration import calibrate
from .labels import Labels

#: As shares of the inputs' mean squared length.
_USUAL_PENALTY, _OTHER_PENALTIES = 0.2, (0.003, 0.03, 2.0)
#: What another penalty must gain, in nats over the training set. On few images the best one is mostly luck.
_LEAST_GAIN = 2.0


class Ridge:
    """logits = inputs @ weight + bias, with the penalty and temperature that left-out images prefer.

    It predicts the classes, or the logits in `imitated`. With one shot the outputs are left unscaled.
    """

    def __init__(self, inputs: Tensor, labels: Labels, imitated: Tensor | None = None) -> None:
        self._labels, weights = labels, labels.weights
        share, self._root = weights / weights.sum(), weights.sqrt()[:, None]
        self._mean = share @ inputs
        self._centred = self._root * (inputs - self._mean)
        wanted = F.one_hot(labels.targets, labels.classes).float() if imitated is None else imitated
        wanted = wanted - share @ wanted
        power, self._basis = _left_eigenvectors(self._centred)
        projected = self._basis.T @ (self._root * wanted)
        unit = float(power.sum() / weights.sum()) + 1e-12
        folds = [labels.folds == fold for fold in labels.folds.unique()]

        def errors_without_own_fold(penalty: float) -> Tensor:
            kept = power / (power + penalty * unit)
            errors = self._root * wanted - (self._basis * kept) @ projected
            # The intercept is one more direction, which is not penalised.
            leverage = torch.cat([self._basis * kept.sqrt(), share.sqrt()[:, None]], 1).double()
            for rows in folds:
                rest = (1 + 1e-6) * torch.eye(int(rows.sum())) - leverage[rows] @ leverage[rows].T
                errors[rows] = torch.linalg.solve(rest, errors[rows].double()).float()
            return errors / self._root

        penalty, self._factor = _USUAL_PENALTY, 1.0
        if labels.can_cross_validate:
            checked = weights * labels.checkable
            trials = {
                each: calibrate(wanted - errors_without_own_fold(each), labels.targets, checked)
                for each in (_USUAL_PENALTY, *_OTHER_PENALTIES)
            }
            best = min(trials, key=lambda each: trials[each][1])
            if (trials[penalty][1] - trials[best][1]) * checked.sum() > _LEAST_GAIN:
                penalty = best
            self._factor = trials[penalty][0]
        self._errors = self._factor * errors_without_own_fold(penalty)
        self._inverse = 1 / (power + penalty * unit)
        self.weight = self._factor * self._centred.T @ ((self._basis * self._inverse) @ projected)
        self.bias = -self._mean @ self.weight
        #: Each training image's logits from the regression that leaves out its fold.
        self.cross_validated = self._factor * wanted - self._errors

    def __call__(self, inputs: Tensor) -> Tensor:
        return inputs @ self.weight + self.bias

    def without(self, rows: Tensor, inputs: Tensor) -> Tensor:
        """Logits for new `inputs`, each from the regression without the fold of its row in `rows`."""
        folds, weights = self._labels.folds, self._labels.weights
        pull = (inputs - self._mean) @ self._influence.T + weights / weights.sum()
        return self(inputs) - (pull * (folds[rows, None] == folds)) @ self._errors

    @cached_property
    def _influence(self) -> Tensor:
        return self._root * (self._basis * self._inverse) @ (self._basis.T @ self._centred)


def _left_eigenvectors(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues and vectors of matrix @ matrix.T, through whichever Gram matrix is smaller."""
    tall = matrix.shape[0] > matrix.shape[1]
    values, vectors = torch.linalg.eigh((matrix.T @ matrix if tall else matrix @ matrix.T).double())
    real = values > max(1e-7 * float(values[-1]), 1e-9)
    values, vectors = values[real].float(), vectors[:, real].float()
    return values, matrix @ vectors / values.sqrt() if tall else vectors
