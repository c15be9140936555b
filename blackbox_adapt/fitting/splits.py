"""Dividing the training images, evenly over the classes and never through a group of copies."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..readouts.labels import MIN_SHOTS, Labels, rank_in_class
from .randomness import generator

#: The most groups that check a prompt, and the most that give its reported accuracy.
_MOST_HELD_OUT = 200


@dataclass(frozen=True)
class Splits:
    """Rows of the training images, by what they may do for a prompt."""

    #: These propose and train it.
    learn: Tensor
    #: These stop its training, and approve it.
    check: Tensor
    #: These decide nothing, and so give an estimate that no choice has flattered.
    report: Tensor


def all_learn(labels: Labels) -> Splits:
    rows = torch.arange(len(labels))
    return Splits(rows, rows[:0], rows[:0])


def hold_out(labels: Labels, seed: int) -> Splits:
    """Up to a quarter of each class to check, and as much to report."""
    leaders = _leaders(labels, generator(seed, "split"))
    targets = labels.targets[leaders]
    shots, rank = labels.shots[targets], rank_in_class(targets)
    spare = (shots >= MIN_SHOTS) & (rank < shots // 2)
    # Classes take turns at going first, so that odd counts favour neither.
    checks = (rank + targets) % 2 == 0
    check, report = (
        torch.isin(labels.groups, labels.groups[leaders[spare & side][:_MOST_HELD_OUT]])
        for side in (checks, ~checks)
    )
    order = spread(torch.arange(len(labels)), labels.targets, generator(seed, "order"))
    return Splits(order[~(check | report)[order]], order[check[order]], order[report[order]])


def spread(rows: Tensor, targets: Tensor, random: torch.Generator) -> Tensor:
    """`rows` shuffled so that any first few cover the classes evenly."""
    rows = rows[torch.randperm(len(rows), generator=random)]
    return rows[rank_in_class(targets[rows]).argsort(stable=True)]


def _leaders(labels: Labels, random: torch.Generator) -> Tensor:
    """One row for each group, spread over the classes."""
    return spread((rank_in_class(labels.groups) == 0).nonzero()[:, 0], labels.targets, random)
