"""The image changes that `gated`'s code stands for. A code of zeros leaves the image as it is."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

#: Each part of the code: its shape, and a gain that gives the parts comparable effects.
_PARTS: dict[str, tuple[tuple[int, ...], float]] = {
    "colour": ((3, 3), 2.0),
    "offset": ((3, 1, 1), 1.0),
    "contrast": ((1, 1, 1), 6.0),
    "fine": ((1, 1, 1), 20.0),
    "coarse": ((1, 1, 1), 10.0),
    "saturation": ((1, 1, 1), 4.0),
    "grid": ((3, 4, 4), 1.0),
    "tile": ((3, 4, 4), 1.0),
    "mask": ((1, 5, 5), 4.0),
    "zoom": ((2, 1), 2.0),
    "shift": ((2, 1), 1.0),
}
_LENGTHS = [math.prod(shape) for shape, _ in _PARTS.values()]
CODE_LENGTH = sum(_LENGTHS)


def steer(code: Tensor, images: Tensor) -> Tensor:
    """Apply one code to each image. Blurs, masks and zooms are matrix products, which export exactly."""
    part = {
        name: gain * values.reshape(-1, *shape)
        for (name, (shape, gain)), values in zip(_PARTS.items(), code.split(_LENGTHS, 1), strict=True)
    }
    size = images.shape[-1]
    mean = images.mean((2, 3), keepdim=True)
    fine, coarse = _blur(images, max(1, size // 4)), _blur(images, max(1, size // 16))
    toned = images + part["offset"]
    toned = toned + (part["colour"] @ (images - 0.5).flatten(2)).view_as(images)
    toned = toned.addcmul(part["contrast"], images - mean)
    toned = toned.addcmul(part["fine"], images - fine).addcmul(part["coarse"], fine - coarse)
    toned = toned.addcmul(part["saturation"], images - images.mean(1, keepdim=True)).clamp(0, 1)

    # What the mask hides, and what zooming out uncovers, takes the image's mean colour.
    backdrop = toned.mean((2, 3), keepdim=True)
    shown = (toned - backdrop) * (1 + _enlarge(part["mask"], size)).clamp(min=0)
    centres = torch.arange(size, device=images.device) - (size - 1) / 2
    sources = centres * (-part["zoom"]).exp() + part["shift"] * size
    rows, columns = (1 - (sources[..., None] - centres).abs()).clamp(min=0).split(1, 1)
    moved = backdrop + rows @ shown @ columns.transpose(2, 3)

    repeats = -(-size // 4)
    return (
        moved + _enlarge(part["grid"], size) + part["tile"].repeat(1, 1, repeats, repeats)[..., :size, :size]
    )


def _enlarge(cells: Tensor, size: int) -> Tensor:
    return F.interpolate(cells, size=(size, size), mode="bilinear")


def _blur(images: Tensor, cells: int) -> Tensor:
    size = images.shape[-1]
    return _enlarge(F.avg_pool2d(images, size // cells), size)
