"""A correction: a chain of plain steps that undo a camera's faults."""

from __future__ import annotations

import re
from typing import Any

import torch
from torch import Tensor, nn

from ..core.pixels import to_float, to_pixels
from .filters import Denoise, Despeckle, Filter
from .geometry import Crop, Follow, Mask, Turn
from .step import Step
from .tone import Expose, Flatten, Gamma, Levels, Reorder, Saturation

__all__ = [
    "Correction",
    "Crop",
    "Denoise",
    "Despeckle",
    "Expose",
    "Filter",
    "Flatten",
    "Follow",
    "Gamma",
    "Levels",
    "Mask",
    "Reorder",
    "Saturation",
    "Step",
    "Turn",
]

#: Adapters store these names.
_KINDS: dict[str, type[Step]] = {
    "crop": Crop,
    "denoise": Denoise,
    "despeckle": Despeckle,
    "expose": Expose,
    "filter": Filter,
    "flatten": Flatten,
    "follow": Follow,
    "gamma": Gamma,
    "levels": Levels,
    "mask": Mask,
    "reorder": Reorder,
    "saturation": Saturation,
    "turn": Turn,
}
_NAMES = {kind: name for name, kind in _KINDS.items()}


class Correction(nn.Module):
    """8-bit N x size x size x 3 images -> the same, after each step in turn. With no step it is false."""

    def __init__(self, *steps: Step) -> None:
        super().__init__()
        self.chain = nn.ModuleDict(
            {f"{place}-{_NAMES[type(step)]}": step for place, step in enumerate(steps)}
        )

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(step for step in self.chain.values() if isinstance(step, Step))

    def __bool__(self) -> bool:
        return bool(self.steps)

    def then(self, *steps: Step) -> Correction:
        return Correction(*self.steps, *steps)

    def forward(self, pixels: Tensor) -> Tensor:
        if self.steps and torch.compiler.is_compiling():
            return to_pixels(self.render(to_float(pixels)))
        if not self.steps or not len(pixels):
            return pixels
        # One at a time, since a rounding that depended on the batch would be a new image to pay for.
        return torch.cat([to_pixels(self.render(to_float(image))) for image in pixels.split(1)])

    def render(self, images: Tensor) -> Tensor:
        """The same for float N x 3 x size x size images, without rounding."""
        for step in self.steps:
            images = step(images).clamp(0, 1)
        return images

    def describe(self) -> list[str]:
        return [step.describe() for step in self.steps]

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *others: Any) -> None:
        """Become whatever steps were stored. Their names, such as "chain.0-crop.values", say which."""
        pattern = re.compile(rf"{re.escape(prefix)}chain\.(\d+)-({'|'.join(_KINDS)})\.values")
        stored = sorted(filter(None, map(pattern.fullmatch, state_dict)), key=lambda name: int(name[1]))
        steps = (_KINDS[name[2]](state_dict[name[0]]) for name in stored)
        self.chain = Correction(*(step.to(step.values.device) for step in steps)).chain
        super()._load_from_state_dict(state_dict, prefix, *others)
