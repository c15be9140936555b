"""The local encoder's quick opinion of a change: how well a head learns the classes from the result."""

from collections.abc import Callable
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.pixels import to_pixels
from ..corrections import Correction, Crop, Step
from ..readouts.labels import Labels
from ..readouts.ridge import Ridge

#: 8-bit images -> N x F features. F may be 0.
Glance = Callable[[Tensor], Tensor]
_LARGEST_CROPPED = 224


class Critic:
    """Holds a sample of images as they are after `correction`. It only ranks: the judge decides."""

    def __init__(self, images: Tensor, labels: Labels, glance: Glance, correction: Correction) -> None:
        self.images, self.correction = images, correction
        self._labels, self._glance = labels, glance
        self._losses: dict[Step | None, Tensor] = {}

    def after(self, step: Step) -> "Critic":
        later = Critic(_changed(self.images, step), self._labels, self._glance, self.correction.then(step))
        if step in self._losses:
            later._losses[None] = self._losses[step]
        return later

    def loss(self, step: Step | None = None) -> Tensor:
        """Each image's leave-one-out Brier score. Without features, every step gets the same."""
        if step not in self._losses:
            features = self._glance(to_pixels(self._previewed(step)))
            wanted = F.one_hot(self._labels.targets, self._labels.classes)
            logits = torch.zeros(wanted.shape)
            if features.shape[1]:
                logits = Ridge(features, self._labels).cross_validated
            self._losses[step] = (logits.softmax(1) - wanted).square().sum(1)
        return self._losses[step]

    def gain(self, step: Step) -> float:
        """How far the step lowers the loss, in standard errors."""
        gains = self.loss() - self.loss(step)
        return float(gains.mean() / (gains.std() / len(gains) ** 0.5 + 1e-4))

    def ranked(self, steps: list[Step]) -> list[Step]:
        return sorted(steps, key=lambda step: float(self.loss(step).mean()))

    def _previewed(self, step: Step | None) -> Tensor:
        # Most trials are crops, which fit any size and whose cost grows as its cube.
        images = self._shrunk if isinstance(step, Crop) else self.images
        return _changed(images, step) if step else images

    @cached_property
    def _shrunk(self) -> Tensor:
        if self.images.shape[-1] <= _LARGEST_CROPPED:
            return self.images
        return F.interpolate(self.images, size=_LARGEST_CROPPED, mode="bilinear", antialias=True)


def _changed(images: Tensor, step: Step) -> Tensor:
    return torch.cat([step(batch).clamp(0, 1) for batch in images.split(4)])
