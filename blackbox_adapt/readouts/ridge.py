"""Ridge regression onto classes, with exact leave-one-out."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from .calibration import calibrate
from .labels import Labels

#: As shares of the inputs' mean squared length.
_PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
_FIXED_PENALTY = 1.0


class Ridge:
    """logits = inputs @ weight + bias, with the penalty and temperature that leave-one-out prefers.

    With too few shots for that, the penalty is fixed and the outputs are left unscaled.
    """

    def __init__(self, inputs: Tensor, labels: Labels) -> None:
        self._labels, weights = labels, labels.weights
        share, self._root = weights / weights.sum(), weights.sqrt()[:, None]
        self._mean = share @ inputs
        self._centred = self._root * (inputs - self._mean)
        wanted = F.one_hot(labels.targets, labels.classes).float()
        wanted = wanted - share @ wanted
        power, self._basis = _left_eigenvectors(self._centred)
        projected = self._basis.T @ (self._root * wanted)
        unit = float(power.sum() / weights.sum()) + 1e-12
        members = _members(labels)

        def errors_without_own_group(penalty: float) -> Tensor:
            kept = power / (power + penalty * unit)
            errors = self._root * wanted - (self._basis * kept) @ projected
            # The intercept is one more direction, which is not penalised.
            leverage = torch.cat([self._basis * kept.sqrt(), share.sqrt()[:, None]], 1).double()
            for rows in members:
                rest = (1 + 1e-6) * torch.eye(rows.shape[1]) - leverage[rows] @ leverage[rows].mT
                errors[rows] = torch.linalg.solve(rest, errors[rows].double()).float()
            return errors / self._root

        penalty, self._factor = _FIXED_PENALTY, 1.0
        if labels.enough:
            checked = weights * labels.checkable
            trials = {
                each: calibrate(wanted - errors_without_own_group(each), labels.targets, checked)
                for each in _PENALTIES
            }
            penalty = min(trials, key=lambda each: trials[each][1])
            self._factor = trials[penalty][0]
        self._errors = self._factor * errors_without_own_group(penalty)
        self._inverse = 1 / (power + penalty * unit)
        self.weight = self._factor * self._centred.T @ ((self._basis * self._inverse) @ projected)
        self.bias = -self._mean @ self.weight
        #: Each training image's logits from the regression that leaves out the image and its copies.
        self.cross_validated = self._factor * wanted - self._errors

    def __call__(self, inputs: Tensor) -> Tensor:
        return inputs @ self.weight + self.bias

    def without(self, rows: Tensor, inputs: Tensor) -> Tensor:
        """Logits for new `inputs`, each from the regression without the group of its row in `rows`."""
        groups, weights = self._labels.groups, self._labels.weights
        pull = (inputs - self._mean) @ self._influence.T + weights / weights.sum()
        return self(inputs) - (pull * (groups[rows, None] == groups)) @ self._errors

    @cached_property
    def _influence(self) -> Tensor:
        return self._root * (self._basis * self._inverse) @ (self._basis.T @ self._centred)


def _members(labels: Labels) -> list[Tensor]:
    """For each size of group, the groups x size rows of its images."""
    order = labels.groups.argsort(stable=True)
    sizes = labels.copies[order]
    return [order[sizes == size].view(-1, size) for size in sizes.unique().tolist()]


def _left_eigenvectors(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues and vectors of matrix @ matrix.T, through whichever Gram matrix is smaller."""
    tall = matrix.shape[0] > matrix.shape[1]
    values, vectors = torch.linalg.eigh((matrix.T @ matrix if tall else matrix @ matrix.T).double())
    real = values > max(1e-7 * float(values[-1]), 1e-9)
    values, vectors = values[real].float(), vectors[:, real].float()
    return values, matrix @ vectors / values.sqrt() if tall else vectors
