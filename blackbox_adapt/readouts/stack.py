"""The full readout: a few non-negative weights over classifiers on local features and on the scores."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import scipy.optimize
import torch
import torch.nn.functional as F
from torch import Tensor

from .evidence import calibrate, class_balance, enough_shots, improves
from .readout import Readout
from .ridge import Ridge, judged_weights

#: The penalty on the weights, and what a source must gain to be kept, in nats over the training set.
_SHRINKAGE, _LEAST_GAIN = 3.0, 1.0
#: The weight that the regressions share when there are too few shots to fit any; zero-shot's is 1.
_FIXED_WEIGHT = 10.0
_ZERO_SHOT = "zero-shot"


@dataclass(frozen=True)
class Source:
    """A linear classifier on some `columns` of the scores, or of the features if it is `local`."""

    local: bool
    columns: slice | Tensor
    weight: Tensor
    bias: Tensor
    #: Its logits for each training image, which did not train them.
    left_out: Tensor


@dataclass(frozen=True)
class Stack:
    readout: Readout
    #: The sources that were kept, and their weights.
    weights: dict[str, float]
    #: Leave-one-out logits; None with too few shots.
    left_out: Tensor | None


def local_sources(
    features: Tensor, views: Mapping[str, slice], targets: Tensor, classes: int
) -> dict[str, Source]:
    ridges = {name: Ridge(features[:, columns], targets, classes) for name, columns in views.items()}
    return {
        f"local {name}": Source(True, views[name], r.weight, r.bias, r.left_out) for name, r in ridges.items()
    }


def score_sources(
    scores: Tensor, class_columns: Tensor | None, targets: Tensor, classes: int, truncated: bool
) -> dict[str, Source]:
    def regression(columns: slice | Tensor) -> Source:
        inputs = scores[:, columns]
        # A reply's overall level says little, except where zero stands for a missing label.
        level = inputs.shape[1] > 1 and not truncated
        ridge = Ridge(inputs - level * inputs.mean(1, keepdim=True), targets, classes)
        return Source(False, columns, ridge.weight - level * ridge.weight.mean(0), ridge.bias, ridge.left_out)

    sources = {"all scores": regression(slice(None))}
    if class_columns is None:
        return sources
    logits = scores[:, class_columns]
    factor, bias = 1.0, torch.zeros(classes)
    if enough_shots(targets):
        if scores.shape[1] > classes:
            sources["class scores"] = regression(class_columns)
        # Removing each class's mean logit undoes the provider's taste for some texts.
        balance = class_balance(targets)
        bias = -balance @ logits / len(targets)
        factor, _ = calibrate(logits + bias, targets, balance)
    eye = factor * torch.eye(classes)
    return sources | {_ZERO_SHOT: Source(False, class_columns, eye, factor * bias, factor * (logits + bias))}


def stack(sources: Mapping[str, Source], targets: Tensor, *, labels: int, features: int) -> Stack:
    if judged := enough_shots(targets):
        weights = _select(sources, targets)
    else:
        share = _FIXED_WEIGHT / max(1, len(sources.keys() - {_ZERO_SHOT}))
        weights = {name: 1.0 if name == _ZERO_SHOT else share for name in sources}
    uses_features = any(sources[name].local for name in weights)
    logits = torch.zeros_like(next(iter(sources.values())).left_out)
    readout = Readout(labels, features if uses_features else 0, logits.shape[1])
    for name, weight in weights.items():
        source = sources[name]
        (readout.feature_weight if source.local else readout.score_weight)[source.columns] += (
            weight * source.weight
        )
        readout.bias += weight * source.bias
        logits += weight * source.left_out
    return Stack(readout, weights, logits if judged else None)


def calibrated(mapping: Readout, scores: Tensor, targets: Tensor, name: str) -> Stack:
    """A label mapping of which only the confidence is fitted."""
    readout = copy.deepcopy(mapping)
    readout.scale.fill_(1.0)
    if not enough_shots(targets):
        return Stack(readout, {name: 1.0}, None)
    readout.scale.fill_(calibrate(readout(scores), targets, class_balance(targets))[0])
    return Stack(readout, {name: 1.0}, readout(scores))


def earns_its_place(
    candidate: Stack, fallback: Stack, targets: Tensor, rows: Tensor | None = None, *, errors: float = 1.0
) -> bool:
    """Whether `candidate` predicts better than `fallback` for images that trained neither."""
    assert candidate.left_out is not None and fallback.left_out is not None
    rows = judged_weights(targets) > 0 if rows is None else rows
    wanted = F.one_hot(targets, candidate.left_out.shape[1])
    # The Brier score: bounded, so one outlier decides nothing, and proper, so boldness gains nothing.
    before, after = (
        (each.softmax(1) - wanted).square().sum(1) for each in (fallback.left_out, candidate.left_out)
    )
    return improves(before[rows], after[rows], errors)


def _select(sources: Mapping[str, Source], targets: Tensor) -> dict[str, float]:
    """Drop, lightest first, each source that does not lower the leave-one-out loss by enough."""
    weights, loss = _fit_weights(sources, targets)
    for name in sorted(weights, key=weights.__getitem__)[:-1]:
        fewer, its_loss = _fit_weights({kept: sources[kept] for kept in weights if kept != name}, targets)
        if its_loss < loss + _LEAST_GAIN:
            weights, loss = fewer, its_loss
    return weights


def _fit_weights(sources: Mapping[str, Source], targets: Tensor) -> tuple[dict[str, float], float]:
    left_out, balance = torch.stack([source.left_out for source in sources.values()]), judged_weights(targets)

    @torch.enable_grad()
    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.tensor(values, dtype=torch.float32, requires_grad=True)
        losses = F.cross_entropy(torch.tensordot(weights, left_out, 1), targets, reduction="none")
        loss = (losses @ balance + _SHRINKAGE * weights.square().sum()) / len(targets)
        return loss.item(), torch.autograd.grad(loss, weights)[0].double().numpy()

    count = len(sources)
    result = scipy.optimize.minimize(
        objective, np.full(count, 1 / count), jac=True, bounds=[(0, None)] * count
    )
    return dict(zip(sources, result.x.tolist(), strict=True)), result.fun * len(targets)
