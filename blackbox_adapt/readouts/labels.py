"""The classes of the training images, and how much each image counts."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

#: Below this many distinct images a class, none can be spared to judge a prompt or a label.
MIN_SHOTS = 3
_MOST_FOLDS = 16


@dataclass(frozen=True)
class Labels:
    """Images with one number in `groups` are copies of each other. They are always left out together."""

    targets: Tensor
    groups: Tensor
    classes: int

    @classmethod
    def distinct(cls, targets: Tensor, classes: int) -> Labels:
        return cls(targets, torch.arange(len(targets)), classes)

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: Tensor) -> Labels:
        return Labels(self.targets[rows], self.groups[rows], self.classes)

    @cached_property
    def copies(self) -> Tensor:
        """The size of each image's group."""
        return self.groups.bincount()[self.groups]

    @cached_property
    def shots(self) -> Tensor:
        """The number of groups in each class."""
        return self.targets.bincount(1 / self.copies, minlength=self.classes).round()

    @cached_property
    def weights(self) -> Tensor:
        """Every class counts the same, and within it every group. They add up to the number of groups."""
        weights = 1 / (self.shots[self.targets] * self.copies)
        return weights * self.shots.sum() / weights.sum()

    @cached_property
    def checkable(self) -> Tensor:
        """False for the only group of a class, since leaving that out removes the class."""
        return self.shots[self.targets] > 1

    @cached_property
    def folds(self) -> Tensor:
        """The images that are left out together: a group from every class.

        Leaving out one image alone would give its class the fewest examples, and so a handicap.
        """
        groups, group = self.groups.unique(return_inverse=True)
        targets = torch.zeros_like(groups).scatter(0, group, self.targets)
        return rank_in_class(targets)[group] % _MOST_FOLDS

    @property
    def can_cross_validate(self) -> bool:
        return self._most_classes_have(2)

    @property
    def enough(self) -> bool:
        return self._most_classes_have(MIN_SHOTS)

    def _most_classes_have(self, shots: int) -> bool:
        return bool((self.shots[self.shots > 0] >= shots).float().mean() >= 0.5)


def rank_in_class(targets: Tensor) -> Tensor:
    """How many images of the same class come before each."""
    order = targets.argsort(stable=True)
    ranks = torch.empty_like(targets)
    ranks[order] = torch.arange(len(targets)) - torch.searchsorted(targets[order], targets[order])
    return ranks
