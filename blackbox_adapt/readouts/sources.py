"""The linear classifiers that a readout is combined from."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from .calibration import calibrate
from .labels import Labels
from .ridge import Ridge

ZERO_SHOT = "zero-shot"


@dataclass(frozen=True)
class Source:
    """A linear classifier on some `columns` of the scores, or of the features if it is `local`."""

    local: bool
    columns: slice | Tensor
    weight: Tensor
    bias: Tensor
    #: Its logits for each training image, as fitted without that image and its copies.
    cross_validated: Tensor


def local_sources(features: Tensor, views: Mapping[str, slice], labels: Labels) -> dict[str, Source]:
    ridges = {name: Ridge(features[:, columns], labels) for name, columns in views.items()}
    return {
        f"local {name}": Source(True, views[name], ridge.weight, ridge.bias, ridge.cross_validated)
        for name, ridge in ridges.items()
    }


def score_sources(
    scores: Tensor, class_columns: Tensor | None, labels: Labels, *, truncated: bool
) -> dict[str, Source]:
    def regression(columns: slice | Tensor) -> Source:
        inputs = scores[:, columns]
        # A reply's overall level says little, except where zero stands for a missing label.
        level = inputs.shape[1] > 1 and not truncated
        ridge = Ridge(inputs - level * inputs.mean(1, keepdim=True), labels)
        weight = ridge.weight - level * ridge.weight.mean(0)
        return Source(False, columns, weight, ridge.bias, ridge.cross_validated)

    sources = {"all scores": regression(slice(None))}
    if class_columns is None:
        return sources
    logits = scores[:, class_columns]
    factor, bias = 1.0, torch.zeros(labels.classes)
    if labels.enough:
        if scores.shape[1] > labels.classes:
            sources["class scores"] = regression(class_columns)
        # Removing each class's mean logit undoes the provider's taste for some texts.
        bias = -labels.weights @ logits / labels.weights.sum()
        factor, _ = calibrate(logits + bias, labels.targets, labels.weights)
    eye = factor * torch.eye(labels.classes)
    return sources | {ZERO_SHOT: Source(False, class_columns, eye, factor * bias, factor * (logits + bias))}
