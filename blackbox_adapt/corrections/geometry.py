"""Steps that choose what is in the picture, and which way up. Lengths are shares of the side."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .step import Step, blur, positions


class Crop(Step):
    """`values` is the top, left, bottom and right of the box that fills the picture.

    A box that is larger than the image zooms out, onto the image's mean colour.
    """

    def forward(self, images: Tensor) -> Tensor:
        corner = self.values[None, :2]
        return _window(images, corner, self.values[None, 2:] - corner, images.mean((2, 3), keepdim=True))

    def describe(self) -> str:
        top, left, bottom, right = self.values.tolist()
        if bottom - top > 1:
            return f"zoom out to {1 / (bottom - top):.0%}"
        return f"crop to {left:.0%}-{right:.0%} across and {top:.0%}-{bottom:.0%} down"


class Follow(Step):
    """Crops each image around whatever stands out most from the empty scene.

    `values` is 5 x size x size: the empty scene's three channels, 1 where the subject may be and 0
    elsewhere, and the crop's side in every cell.
    """

    def forward(self, images: Tensor) -> Tensor:
        side = self.values[4, 0, 0]
        backdrop = self.values[:3].mean((1, 2), keepdim=True)
        return _window(images, self.locate(images) - side / 2, side.expand(1, 2), backdrop)

    def locate(self, images: Tensor) -> Tensor:
        """The subject's N x 2 row and column."""
        line, side = positions(images), self.values[4, 0, 0]
        novelty = standing_out(images, self.values[:3]) * self.values[3]
        # Whole numbers add up exactly in any order, so that every runtime picks the same window.
        near = ((line[:, None] - line).abs() < side / 2).float()
        best = (near @ (15 * novelty).round() @ near).flatten(1).argmax(1)
        centre = torch.stack([line[best // len(line)], line[best % len(line)]], 1)
        for _ in range(3):
            inside = ((side / 2 - (line - centre[..., None]).abs()) * len(line) + 0.5).clamp(0, 1)
            mass = novelty * inside[:, 0, :, None] * inside[:, 1, None, :]
            moments = torch.stack([(mass.sum(2) * line).sum(1), (mass.sum(1) * line).sum(1)], 1)
            centre = (moments + 1e-3 * centre) / (mass.sum((1, 2))[:, None] + 1e-3)
        return centre

    def describe(self) -> str:
        ignoring = "" if self.values[3].all() else ", ignoring the centre"
        return f"follow the subject with a crop of {self.values[4, 0, 0]:.0%}{ignoring}"


def standing_out(images: Tensor, scene: Tensor) -> Tensor:
    """N x size x size: 0 where an image shows the empty scene, rising to 1 where it clearly does not."""
    return (10 * (images - scene).abs().amax(1) - 0.6).clamp(0, 1)


class Turn(Step):
    """`values` is the clockwise angle in degrees, and 1 to mirror left and right before turning."""

    def __init__(self, values: Tensor | tuple[float, float]) -> None:
        super().__init__(values)
        self.degrees, self.mirrored = float(self.values[0]), bool(self.values[1])

    def forward(self, images: Tensor) -> Tensor:
        images = images.flip(3) if self.mirrored else images
        if self.degrees % 90 == 0:
            for _ in range(int(self.degrees // 90) % 4):
                images = images.transpose(2, 3).flip(3)
            return images
        cos, sin = math.cos(math.radians(self.degrees)), math.sin(math.radians(self.degrees))
        across = 2 * positions(images) - 1
        down = across[:, None]
        grid = torch.stack([cos * across + sin * down, cos * down - sin * across], 2)
        backdrop = images.mean((2, 3), keepdim=True)
        grids = grid.expand(images.shape[0], -1, -1, -1)
        return backdrop + F.grid_sample(images - backdrop, grids, align_corners=False)

    def describe(self) -> str:
        angle = round(self.degrees) % 360
        if self.mirrored and angle in (0, 180):
            return "mirror top and bottom" if angle else "mirror left and right"
        way = f"{angle} degrees clockwise" if angle < 180 else f"{360 - angle} degrees anticlockwise"
        return f"{'mirror and ' if self.mirrored else ''}turn {'upside down' if angle == 180 else way}"


class Mask(Step):
    """`values` is size x size: 1 to show a pixel and 0 to hide it.

    A small hidden area takes the colour around it, and a large one the mean of all that is shown.
    """

    def forward(self, images: Tensor) -> Tensor:
        shown = images * self.values
        mean = shown.sum((2, 3), keepdim=True) / self.values.sum().clamp(min=1)
        filling = (blur(shown, 0.012) + 0.02 * mean) / (blur(self.values, 0.012) + 0.02)
        return shown + (1 - self.values) * filling

    def describe(self) -> str:
        size = len(self.values)
        middle = slice(size * 2 // 5, size * 3 // 5 + 1)
        if not self.values[middle, middle].any():
            return "hide the centre"
        if (self.values == self.values[:1]).all():
            return "hide the sides"
        if (self.values == self.values[:, :1]).all():
            return "hide the top and bottom"
        return f"hide a fixed {max(0.01, 1 - float(self.values.mean())):.0%} of the picture"


def _window(images: Tensor, corner: Tensor, extent: Tensor, backdrop: Tensor) -> Tensor:
    """Bicubic enlargements of boxes, given as (row, column) pairs: one for all images, or one for each."""
    line, size = positions(images), images.shape[-1]
    sources = corner[..., None] + extent[..., None] * line
    reach = extent.clamp(min=1)[..., None, None]
    distance = ((sources[..., None] - line).abs() * size / reach).clamp(max=2)
    near = (1.5 * distance - 2.5) * distance.square() + 1
    weights = torch.where(distance < 1, near, 0.5 * (1 - distance) * (distance - 2).square())
    inside = (torch.minimum(sources, 1 - sources) * size + 1).clamp(0, 1)[..., None]
    weights = inside * weights / weights.sum(3, keepdim=True).clamp(min=0.25)
    return backdrop + weights[:, :1] @ (images - backdrop) @ weights[:, 1:].transpose(2, 3)
