"""The random gradient-free estimator that BAR uses."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .base import Optimiser


class Rgf(Optimiser):
    """The mean of one-sided differences along directions drawn from a sphere.

    The radius is the root mean square change of one value, as in SPSA, so that the two can be swapped.
    A smoothing of s along a unit vector is a radius of s / sqrt(D).
    """

    @property
    def points(self) -> int:
        return self.tuning.directions + 1

    def ask(self, z: Tensor, step: int, generator: torch.Generator) -> Tensor:
        draw = torch.randn(self.tuning.directions, *z.shape, generator=generator, device=z.device)
        self._directions = F.normalize(draw, dim=-1) * math.sqrt(z.shape[-1])
        self._radius = self.radius(step)
        return torch.cat([z[None], z + self._radius * self._directions])

    def tell(self, losses: Tensor) -> Tensor:
        slopes = (losses[1:] - losses[0]) / self._radius
        return (slopes[..., None] * self._directions).mean(0)
