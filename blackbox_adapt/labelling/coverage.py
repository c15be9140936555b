"""Greedy coverage: a few images such that every other one is like one of them."""

import heapq

import torch
import torch.nn.functional as F
from torch import Tensor


def cover(candidates: Tensor, labelled: Tensor, count: int) -> list[int]:
    """`count` rows of the features `candidates`, the most useful first.

    Each pick most raises the sum, over all candidates, of the similarity to the nearest image that is picked
    or `labelled`. So picks are typical of large groups that have no label yet, and outliers come last.
    """
    # What all the images share would make them all look alike.
    centre = torch.cat([candidates, labelled]).mean(0)
    candidates, labelled = F.normalize(candidates - centre), F.normalize(labelled - centre)
    similarity, nearest = _similarity(candidates, candidates), torch.zeros(len(candidates))
    if len(labelled):
        nearest = _similarity(candidates, labelled).amax(1)

    def gain(row: int) -> float:
        return float((similarity[row] - nearest).clamp_(min=0).sum())

    # A gain only ever falls, so an old one is an upper bound, and few need working out again.
    queue = sorted((-gain(row), row) for row in range(len(candidates)))
    picks: list[int] = []
    while queue and len(picks) < count:
        _, row = heapq.heappop(queue)
        if queue and (entry := (-gain(row), row)) > queue[0]:
            heapq.heappush(queue, entry)
        else:
            picks.append(row)
            nearest = torch.maximum(nearest, similarity[row])
    return picks


def _similarity(these: Tensor, those: Tensor) -> Tensor:
    """exp(-squared distance) of unit vectors, worked out in place because the matrix is large."""
    return (these @ those.T).sub_(1).mul_(2).exp_()
