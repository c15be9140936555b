"""The linear classifiers that a readout is combined from."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from .calibration import calibrate
from .labels import Labels
from .ridge import Ridge

#: The sources that learn nothing from the labels but a temperature.
ZERO_SHOT, LEVELLED = "zero-shot", "levelled zero-shot"


@dataclass(frozen=True)
class Source:
    """A linear classifier on some `columns` of the scores, or of the features if it is `local`."""

    local: bool
    columns: slice | Tensor
    weight: Tensor
    bias: Tensor
    #: Its logits for each training image, as fitted without that image's fold.
    cross_validated: Tensor


def local_sources(features: Tensor, views: Mapping[str, slice], labels: Labels) -> dict[str, Source]:
    ridges = {name: Ridge(features[:, columns], labels) for name, columns in views.items()}
    return {
        f"local {name}": Source(True, views[name], ridge.weight, ridge.bias, ridge.cross_validated)
        for name, ridge in ridges.items()
    }


def imitation(features: Tensor, logits: Tensor, labels: Labels) -> Source:
    """The provider's `logits`, predicted from local features. They also say which classes look alike."""
    ridge = Ridge(features, labels, logits - logits.mean(1, keepdim=True))
    return Source(True, slice(None), ridge.weight, ridge.bias, ridge.cross_validated)


def score_sources(
    scores: Tensor, class_columns: Tensor | None, labels: Labels, *, truncated: bool
) -> dict[str, Source]:
    # A reply's overall level says little, except where zero stands for a missing label.
    level = scores.shape[1] > 1 and not truncated
    ridge = Ridge(scores - level * scores.mean(1, keepdim=True), labels)
    weight = ridge.weight - level * ridge.weight.mean(0)
    sources = {"all scores": Source(False, slice(None), weight, ridge.bias, ridge.cross_validated)}
    if class_columns is None:
        return sources
    logits = scores[:, class_columns]
    # Removing each class's mean logit undoes the provider's taste for some texts.
    level_bias = -labels.weights @ logits / labels.weights.sum()
    for name, bias in {ZERO_SHOT: torch.zeros(labels.classes), LEVELLED: level_bias}.items():
        factor, _ = calibrate(logits + bias, labels.targets, labels.weights)
        eye = factor * torch.eye(labels.classes)
        sources[name] = Source(False, class_columns, eye, factor * bias, factor * (logits + bias))
    return sources
