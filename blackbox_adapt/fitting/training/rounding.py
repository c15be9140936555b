"""Whether a prompt's perturbations survive being rounded to 8 bits."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...core.pixels import to_pixels
from ...prompts import Prompt

#: In grey levels. Below this, rounding to 8 bits adds more noise than the perturbation adds signal.
_FAINT = 0.3


@dataclass(frozen=True)
class Visibility:
    #: The root mean square change of the values that change, in grey levels.
    levels: float
    #: Whether any of it is left after rounding.
    survives: bool

    @classmethod
    def of(cls, prompt: Prompt, points: Tensor, images: Tensor, context: Tensor) -> "Visibility":
        """Between the first and the last of the `points` that an optimiser asks about."""
        first, last = (prompt.render(point, images, context).clamp(0, 1) for point in (points[0], points[-1]))
        change = 255 * (first - last)
        levels = float((change.square().sum() / change.count_nonzero().clamp(min=1)).sqrt())
        return cls(levels, not torch.equal(to_pixels(first), to_pixels(last)))

    @property
    def problem(self) -> str | None:
        if self.survives and self.levels >= _FAINT:
            return None
        result = ", so most round away" if self.survives else " and round away, so nothing can be learned"
        return (
            f"Perturbations change pixels by about {self.levels:.2g} grey levels{result}. Raise --set radius."
        )
