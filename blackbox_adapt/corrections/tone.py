"""Steps that change brightness and colour."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .step import Step

_CHANNELS = ("red", "green", "blue")


class Levels(Step):
    """`values` is 2 x 3: the level of each channel that becomes black, and the one that becomes white."""

    def forward(self, images: Tensor) -> Tensor:
        black, white = self.values[0, :, None, None], self.values[1, :, None, None]
        return (images - black) / (white - black)

    def describe(self) -> str:
        black, white = self.values
        if (white < black).all():
            return "invert"
        spans = white - black
        stretch = f"stretch levels {255 * black.min():.0f} to {255 * white.max():.0f} over the full range"
        return f"balance the colours and {stretch}" if spans.max() > 1.2 * spans.min() else stretch


class Gamma(Step):
    """Raises every level to the power `values`."""

    def forward(self, images: Tensor) -> Tensor:
        # A power below 1 is infinitely steep at black, where it would magnify rounding errors.
        toe = 0.002
        dark = toe**self.values
        return ((images + toe) ** self.values - dark) / (1 - dark)

    def describe(self) -> str:
        return f"{'lighten' if self.values < 1 else 'darken'} the mid-tones (gamma {self.values:.2f})"


class Expose(Step):
    """Stretches each image's own darkest and lightest areas apart, by a factor of at most `values`."""

    def forward(self, images: Tensor) -> Tensor:
        areas = F.avg_pool2d(images, max(1, images.shape[-1] // 56))
        black, white = areas.amin((1, 2, 3), keepdim=True), areas.amax((1, 2, 3), keepdim=True)
        return (images - black) / torch.maximum(white - black, 1 / self.values)

    def describe(self) -> str:
        return "even out the exposure of each image"


class Saturation(Step):
    """Multiplies each pixel's distance from grey by `values`."""

    def forward(self, images: Tensor) -> Tensor:
        grey = images.mean(1, keepdim=True)
        return grey + self.values * (images - grey)

    def describe(self) -> str:
        return f"make the colours {self.values:.1f} times as strong" if self.values else "remove the colour"


class Reorder(Step):
    """`values` names the channel that red, green and blue are each taken from."""

    def forward(self, images: Tensor) -> Tensor:
        return images.index_select(1, self.values.long())

    def describe(self) -> str:
        sources = [_CHANNELS[int(channel)] for channel in self.values]
        moved = [name for name, source in zip(_CHANNELS, sources, strict=True) if name != source]
        if len(moved) == 2:
            return f"swap {moved[0]} and {moved[1]}"
        return f"put the channels in the order {', '.join(sources)}"


class Flatten(Step):
    """`values` is 2 x 3 x size x size: a gain and then an offset for every pixel."""

    def forward(self, images: Tensor) -> Tensor:
        return images * self.values[0] + self.values[1]

    def describe(self) -> str:
        uneven = self.values[0].max() > 1.01 * self.values[0].min()
        return "even out the lighting" if uneven else "subtract a pattern that lies over every image"
