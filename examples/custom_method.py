"""Write your own prompt and optimiser, and compare them with a built-in method.

Run this from the repository's root. It compares `vp` with a variant, `mine`, that uses the two classes:

    bbadapt compare --provider local-clip --data demo --methods vp,mine=vp \
        --set mine.prompt=examples.custom_method:ToneCurve \
        --set mine.optimiser=examples.custom_method:RankedSearch --set mine.directions=4

`fit` takes the same settings without `mine.`. Either class also combines with the built-in ones.
"""

import torch
from torch import Tensor, nn

from blackbox_adapt.optim import Optimiser
from blackbox_adapt.prompts import Prompt, PromptShape
from blackbox_adapt.settings import Settings


class ToneCurve(Prompt):
    """A gain and an offset for each colour. bbadapt finds, trains and saves the parameters."""

    def __init__(self, settings: Settings, shape: PromptShape) -> None:
        super().__init__(settings, shape)
        self.weights = nn.Parameter(torch.zeros(2, 3))

    def render(self, code: Tensor, images: Tensor, context: Tensor) -> Tensor:
        # Read `code`, never `self.weights`: training passes perturbed copies of them.
        gain, offset = code.view(2, 3, 1, 1)
        return 0.5 + (images - 0.5) * gain.exp() + 0.25 * offset


class RankedSearch(Optimiser):
    """An evolution strategy that uses only the order of the losses, so that no outlier decides a step."""

    has_momentum = True

    @property
    def points(self) -> int:
        return 2 * self.tuning.directions

    def ask(self, z: Tensor, step: int, generator: torch.Generator) -> Tensor:
        # Drawing from `generator` alone lets an interrupted fit replay from the cache.
        draw = torch.randn(self.tuning.directions, *z.shape, generator=generator, device=z.device)
        self._directions = torch.cat([draw, -draw])
        return z + self.radius(step) * self._directions

    def tell(self, losses: Tensor) -> Tensor:
        # From -1 for the best point to 1 for the worst; ties count for nothing.
        ranks = (losses[:, None] - losses).sign().sum(1) / (self.points - 1)
        return (ranks[..., None] * self._directions).mean(0)
