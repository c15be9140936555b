"""Combining sources into one readout, with predictions for the training images that can be believed."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import scipy.optimize
import torch
from torch import Tensor

from ..readouts.calibration import calibrate
from ..readouts.labels import Labels
from ..readouts.readout import Readout
from ..readouts.sources import LEVELLED, ZERO_SHOT, Source
from .judge import Judge

#: How firmly the sources' weights are held to equal shares, in nats over the training set.
_SHRINKAGE = 10.0
#: With one shot nothing can be left out. Then each kind of zero-shot has this weight, and the regressions,
#: whose outputs are unscaled, share the next: half of it beside zero-shot.
_ZERO_SHOT_WEIGHT, _REGRESSIONS_WEIGHT = 0.4, 12.0
_FOLDS = 4


@dataclass(frozen=True)
class Classifier:
    readout: Readout
    #: The sources that were kept, and their weights.
    sources: dict[str, float]
    #: Logits for each training image, from a fit and a choice of sources that it had no part in.
    #: None where there are too few images for that.
    cross_validated: Tensor | None


def combine(sources: Mapping[str, Source], labels: Labels, *, scores: int, features: int) -> Classifier:
    """A non-negative blend of those `sources` that help, for inputs of these widths."""
    cross_validated = None
    if labels.can_cross_validate:
        logits = {name: source.cross_validated for name, source in sources.items()}
        weights = _select(logits, labels, labels.checkable)
        cross_validated, fold = torch.zeros(len(labels), labels.classes), labels.folds % _FOLDS
        for rows in (fold == number for number in fold.unique()):
            cross_validated[rows] = _blend(logits, _select(logits, labels, labels.checkable & ~rows))[rows]
    else:
        regressions = sources.keys() - {ZERO_SHOT, LEVELLED}
        share = _REGRESSIONS_WEIGHT / len(regressions) / (2 if ZERO_SHOT in sources else 1)
        weights = {name: share if name in regressions else _ZERO_SHOT_WEIGHT for name in sources}
    uses_features = any(sources[name].local for name in weights)
    readout = Readout(scores, features if uses_features else 0, labels.classes)
    for name, weight in weights.items():
        source = sources[name]
        matrix = readout.feature_weight if source.local else readout.score_weight
        matrix[source.columns] += weight * source.weight
        readout.bias += weight * source.bias
    return Classifier(readout, weights, cross_validated)


def calibrated(mapping: Readout, scores: Tensor, labels: Labels, name: str) -> Classifier:
    """A label mapping of which only the confidence is fitted."""
    readout = copy.deepcopy(mapping)
    readout.scale.fill_(1.0)
    readout.scale.fill_(calibrate(readout(scores), labels.targets, labels.weights)[0])
    return Classifier(readout, {name: 1.0}, readout(scores))


def blended(logits: Mapping[str, Tensor], labels: Labels) -> Tensor:
    """The best non-negative blend of a few classifiers' `logits`."""
    scaled = {name: Judge(labels).calibrated(each) for name, each in logits.items()}
    return _blend(scaled, _fit_weights(scaled, labels))


def _select(logits: Mapping[str, Tensor], labels: Labels, rows: Tensor) -> dict[str, float]:
    """Weights, fitted on `rows`, for the sources that beat guessing there."""
    logits, judge = {name: each[rows] for name, each in logits.items()}, Judge(labels).on(rows)
    # On fewer images, even a good source might not show it.
    if labels.enough:
        useful = {name: each for name, each in logits.items() if judge.prefers(each, torch.zeros_like(each))}
        logits = useful or logits
    weights = _fit_weights(logits, judge.labels)
    return {name: weight for name, weight in weights.items() if weight} or weights


def _blend(logits: Mapping[str, Tensor], weights: Mapping[str, float]) -> Tensor:
    return torch.stack([weight * logits[name] for name, weight in weights.items()]).sum(0)


def _fit_weights(logits: Mapping[str, Tensor], labels: Labels) -> dict[str, float]:
    stacked, balance = torch.stack(list(logits.values())).double().numpy(), labels.weights.double().numpy()
    right = stacked[:, np.arange(len(labels)), labels.targets.numpy()] @ balance
    # Sources err on different images, so together they may be surer than their average.
    equal = np.full(len(logits), len(logits) ** -0.8)

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        blend = np.tensordot(weights, stacked, 1)
        total = np.logaddexp.reduce(blend, 1)
        expected = np.tensordot(stacked, np.exp(blend - total[:, None]) * balance[:, None], 2)
        loss = total @ balance - weights @ right + _SHRINKAGE * np.square(weights - equal).sum()
        return loss / balance.sum(), (expected - right + 2 * _SHRINKAGE * (weights - equal)) / balance.sum()

    result = scipy.optimize.minimize(loss_and_gradient, equal, jac=True, bounds=[(0, None)] * len(logits))
    return dict(zip(logits, result.x.tolist(), strict=True))
