"""The interface of the frozen local models that describe an image."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..core.pixels import to_float
from ..core.pretrained import best_device, within_memory


@dataclass(frozen=True)
class EncoderSpec:
    name: str
    #: "views": several descriptions for a classifier to choose among. "summary": one vector.
    output: str
    revision: str | None = None
    #: Whether a pretrained model runs in int8 on a CPU. An adapter keeps what it was fitted with.
    int8: bool = False


class Encoder(nn.Module):
    """Float N x 3 x H x W images -> N x F features. This base, the encoder "none", gives F = 0."""

    #: Whether an adapter stores its weights, which it need not for a published model.
    stored = True

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__()
        self.spec = spec
        #: The columns that each view takes.
        self.views: dict[str, slice] = {}
        #: Where `extract` runs: "auto", or a name that torch knows.
        self.device = "auto"

    @property
    def width(self) -> int:
        return max((columns.stop for columns in self.views.values()), default=0)

    def learn(self, pixels: Tensor) -> None:
        """Fit to the unlabelled training images, for an encoder that is not pretrained."""

    def forward(self, images: Tensor) -> Tensor:
        return images.new_zeros(images.shape[0], 0)

    def glance(self, pixels: Tensor) -> Tensor:
        """Rough features, for comparing many versions of a few images."""
        return self.extract(pixels)

    @torch.no_grad()
    def extract(self, pixels: Tensor, *, exact: bool = False) -> Tensor:
        """Features of 8-bit images, on their device; in a lower precision if faster, unless `exact`."""
        if not self.width or not len(pixels):
            return torch.zeros(len(pixels), self.width, device=pixels.device)
        device = best_device(self.device)
        self.to(device)
        return (self._in_batches if exact else self._quickly)(pixels, device).to(pixels.device)

    def _quickly(self, pixels: Tensor, device: torch.device) -> Tensor:
        return self._in_batches(pixels, device)

    def _in_batches(self, pixels: Tensor, device: torch.device) -> Tensor:
        def describe(size: int) -> Tensor:
            return torch.cat([self(to_float(batch.to(device))).float() for batch in pixels.split(size)])

        return within_memory(describe, 8 if device.type == "cpu" else 64)[0]
