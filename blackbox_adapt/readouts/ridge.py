"""Ridge regression onto classes, with exact leave-one-out."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from .evidence import calibrate, class_balance, enough_shots

#: As shares of the inputs' mean squared length.
_PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
_FIXED_PENALTY = 1.0


def judged_weights(targets: Tensor) -> Tensor:
    """Class-balanced weights, without the only image of a class: leaving that out removes the class."""
    return class_balance(targets) * (targets.bincount()[targets] > 1)


class Ridge:
    """logits = inputs @ weight + bias, with the penalty and temperature that leave-one-out prefers.

    With too few shots for that, the penalty is fixed and the outputs are left unscaled.
    """

    def __init__(self, inputs: Tensor, targets: Tensor, classes: int) -> None:
        balance = class_balance(targets)
        self._share, self._root = balance / len(targets), balance.sqrt()[:, None]
        self._mean = self._share @ inputs
        self._centred = self._root * (inputs - self._mean)
        wanted = F.one_hot(targets, classes).float()
        prior = self._share @ wanted
        wanted = wanted - prior
        power, self._basis = _left_eigenvectors(self._centred)
        projected = self._basis.T @ (self._root * wanted)
        unit = float(power.sum() / len(targets)) + 1e-12

        def left_out_errors(penalty: float) -> Tensor:
            kept = power / (power + penalty * unit)
            leverage = self._basis.square() @ kept + self._share
            errors = wanted - (self._basis * kept) @ projected / self._root
            return errors / (1 - leverage).clamp(min=1e-6)[:, None]

        penalty, self._factor = _FIXED_PENALTY, 1.0
        if enough_shots(targets):
            judged = judged_weights(targets)
            trials = {p: calibrate(wanted - left_out_errors(p), targets, judged) for p in _PENALTIES}
            penalty = min(trials, key=lambda p: trials[p][1])
            self._factor = trials[penalty][0]
        self._errors = self._factor * left_out_errors(penalty)
        self._inverse = 1 / (power + penalty * unit)
        self.weight = self._factor * self._centred.T @ ((self._basis * self._inverse) @ projected)
        self.bias = -self._mean @ self.weight
        #: Each training image's logits from the regression on all the others.
        self.left_out = self._factor * wanted - self._errors

    def __call__(self, inputs: Tensor) -> Tensor:
        return inputs @ self.weight + self.bias

    def without(self, rows: Tensor, inputs: Tensor) -> Tensor:
        """Logits for new `inputs`, each from the regression that leaves out its training row in `rows`."""
        pull = ((inputs - self._mean) * self._influence[rows]).sum(1) + self._share[rows]
        return self(inputs) - pull[:, None] * self._errors[rows]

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
