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
from ..readouts.sources import ZERO_SHOT, Source
from .judge import Judge
from .splits import folds

#: The penalty on the sources' weights, in nats over the training set.
_SHRINKAGE = 3.0
#: The weight that the regressions share when there are too few shots to fit any; zero-shot's is 1.
_FIXED_WEIGHT = 10.0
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
    if labels.enough:
        logits = {name: source.cross_validated for name, source in sources.items()}
        weights = _select(logits, labels, labels.checkable)
        cross_validated, fold = torch.zeros(len(labels), labels.classes), folds(labels, _FOLDS)
        for rows in (fold == number for number in range(_FOLDS)):
            cross_validated[rows] = _blend(logits, _select(logits, labels, labels.checkable & ~rows))[rows]
    else:
        share = _FIXED_WEIGHT / max(1, len(sources.keys() - {ZERO_SHOT}))
        weights = {name: 1.0 if name == ZERO_SHOT else share for name in sources}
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
    if not labels.enough:
        return Classifier(readout, {name: 1.0}, None)
    readout.scale.fill_(calibrate(readout(scores), labels.targets, labels.weights)[0])
    return Classifier(readout, {name: 1.0}, readout(scores))


def _select(logits: Mapping[str, Tensor], labels: Labels, rows: Tensor) -> dict[str, float]:
    """Drop, lightest first, each source that the judge does not miss on `rows`."""
    logits, judge = {name: each[rows] for name, each in logits.items()}, Judge(labels).on(rows)
    weights = _fit_weights(logits, judge.labels)
    for name in sorted(weights, key=weights.__getitem__)[:-1]:
        fewer = _fit_weights({kept: logits[kept] for kept in weights if kept != name}, judge.labels)
        if not judge.prefers(_blend(logits, weights), _blend(logits, fewer)):
            weights = fewer
    return weights


def _blend(logits: Mapping[str, Tensor], weights: Mapping[str, float]) -> Tensor:
    return torch.stack([weight * logits[name] for name, weight in weights.items()]).sum(0)


def _fit_weights(logits: Mapping[str, Tensor], labels: Labels) -> dict[str, float]:
    stacked, balance = torch.stack(list(logits.values())).double().numpy(), labels.weights.double().numpy()
    right = stacked[:, np.arange(len(labels)), labels.targets.numpy()] @ balance

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        blend = np.tensordot(weights, stacked, 1)
        total = np.logaddexp.reduce(blend, 1)
        expected = np.tensordot(stacked, np.exp(blend - total[:, None]) * balance[:, None], 2)
        loss = total @ balance - weights @ right + _SHRINKAGE * weights @ weights
        return loss / balance.sum(), (expected - right + 2 * _SHRINKAGE * weights) / balance.sum()

    count = len(logits)
    start, bounds = np.full(count, 1 / count), [(0, None)] * count
    result = scipy.optimize.minimize(loss_and_gradient, start, jac=True, bounds=bounds)
    return dict(zip(logits, result.x.tolist(), strict=True))
