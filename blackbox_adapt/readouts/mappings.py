"""The papers' ways of assigning a provider's labels to classes."""

import re
import unicodedata
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import UsageError
from .readout import Readout


def find_class_columns(labels: Sequence[str], *namings: Sequence[str]) -> Tensor | None:
    """The label of each class, if one of `namings` (texts, names) matches the labels in full."""
    for spelling in (str, loose):
        columns = {spelling(label): column for column, label in reversed(list(enumerate(labels)))}
        for names in namings:
            found = [columns.get(spelling(name)) for name in names]
            if None not in found and len(set(found)) == len(found):
                return torch.tensor(found)
    return None


def loose(name: str) -> str:
    """A name without its letter case and separators."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def by_name(class_columns: Tensor, labels: int) -> Readout:
    readout = Readout(labels, 0, len(class_columns))
    readout.score_weight[class_columns, torch.arange(len(class_columns))] = 1.0
    return readout


def require_labels(labels: int, classes: int) -> None:
    if labels < classes:
        raise UsageError(
            f"The provider has {labels} labels, too few to assign to {classes} classes. "
            "Use --set mapping=linear."
        )


def assign_labels(
    scores: Tensor, targets: Tensor, classes: int, per_class: int, *, seed: int | None
) -> Readout:
    """Give each class `per_class` labels: those that its images get most, or at random given a `seed`."""
    labels = scores.shape[1]
    require_labels(labels, classes)
    per_class = min(per_class, labels // classes)
    if seed is None:
        members = F.one_hot(targets, classes).float()
        # Mean probability orders the many labels that never come first.
        votes = F.one_hot(scores.argmax(1), labels) + 0.1 * scores.softmax(1)
        affinity = votes.T @ (members / members.sum(0))
    else:
        affinity = torch.rand(labels, classes, generator=torch.Generator().manual_seed(seed))
    readout = Readout(labels, 0, classes, pooled=per_class > 1)
    taken: set[int] = set()
    room = [per_class] * classes
    for pair in affinity.flatten().argsort(descending=True, stable=True).tolist():
        label, target = divmod(pair, classes)
        if label not in taken and room[target]:
            taken.add(label)
            room[target] -= 1
            readout.score_weight[label, target] = 1 / per_class
            if len(taken) == per_class * classes:
                break
    return readout
