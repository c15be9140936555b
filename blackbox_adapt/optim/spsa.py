"""Simultaneous perturbation (Spall, 1992), and BlackVIP's version with look-ahead momentum."""

import torch
from torch import Tensor

from .base import Optimiser


class Spsa(Optimiser):
    """The mean of two-sided differences along random directions."""

    @property
    def points(self) -> int:
        return 2 * self.tuning.directions

    def ask(self, z: Tensor, step: int, generator: torch.Generator) -> Tensor:
        draw = 2 * torch.rand(self.tuning.directions, *z.shape, generator=generator, device=z.device) - 1
        signs = torch.where(draw < 0, -1.0, 1.0)
        # The estimate divides by these, so they must stay away from zero.
        directions = signs if self.tuning.distribution == "rademacher" else (signs + draw) / 2
        self._offsets = self.radius(step) * directions
        return torch.cat([z + self._offsets, z - self._offsets])

    def tell(self, losses: Tensor) -> Tensor:
        ahead, behind = losses.chunk(2)
        return ((ahead - behind)[..., None] / (2 * self._offsets)).mean(0)


class SpsaGc(Spsa):
    """SPSA with gradient correction."""

    has_momentum = True
