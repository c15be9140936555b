"""The training images as the search and the trainer see them, and the seeded draws from them."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

import torch
from torch import Tensor

from ..readouts.evidence import MIN_SHOTS

_HELD_OUT_SHARE = 0.25
#: Small sets hold out more, up to half, and large ones less.
_HELD_OUT_RANGE = (16, 200)


@dataclass(frozen=True)
class Examples:
    pixels: Tensor
    targets: Tensor
    #: What the prompt is told about each image. A gate's is leave-one-out, so as unsure as in use.
    context: Tensor
    #: The rows that train the prompt, and those that only judge it.
    learn: Tensor
    held_out: Tensor


def generator(*key: object, device: torch.device | str = "cpu") -> torch.Generator:
    """Randomness that depends on `key` alone, so that a resumed run repeats the same draws."""
    seed = int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:7])
    return torch.Generator(device).manual_seed(seed)


def spread(rows: Tensor, targets: Tensor, random: torch.Generator) -> Tensor:
    """`rows` shuffled so that any first few cover the classes evenly."""
    rows = rows[torch.randperm(len(rows), generator=random)]
    return rows[_rank_in_class(targets[rows]).argsort(stable=True)]


def split(targets: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """Rows to learn from and rows to hold out. A class keeps at least half of its images."""
    order = spread(torch.arange(len(targets)), targets, generator(seed, "split"))
    sizes = targets.bincount()[targets[order]]
    spare = order[(sizes >= MIN_SHOTS) & (_rank_in_class(targets[order]) < sizes // 2)]
    least, most = _HELD_OUT_RANGE
    held_out = spare[: min(max(round(_HELD_OUT_SHARE * len(targets)), least), most)]
    return order[~torch.isin(order, held_out)], held_out


def _rank_in_class(targets: Tensor) -> Tensor:
    order = targets.argsort(stable=True)
    ranks = torch.empty_like(targets)
    ranks[order] = torch.arange(len(targets)) - torch.searchsorted(targets[order], targets[order])
    return ranks
