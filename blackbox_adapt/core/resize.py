"""The one resize of fitting, predicting and exports.

Prompts amplify a difference of one grey level, and runtimes disagree by that much in their own resize
operators. So the filter is in fixed point: every product and partial sum is an integer below 2**24, which
float32 holds exactly. Any runtime, adding in any order, gets the same bytes.
"""

from functools import lru_cache

import torch
from torch import Tensor, nn

_ONE = 2**15  # what a pixel's weights add up to; 255 * _ONE * the filter's overshoot stays below 2**24
_STEP = 2**12  # subdivisions of the filter's unit of distance
_BAND = 128  # source rows converted to float at a time, roughly


class Resize(nn.Module):
    """Stretch uint8 N x H x W x 3 to N x size x size x 3 with an antialiased bicubic filter."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, images: Tensor) -> Tensor:
        return stretch(images, self.size, self.size)

    def extra_repr(self) -> str:
        return f"size={self.size}"


def stretch(images: Tensor, height: int, width: int) -> Tensor:
    # A traced graph cannot loop over a length that it does not know, so it takes the whole matrix.
    rows = _stretch_whole if torch.compiler.is_compiling() else _stretch_in_bands
    for size in (height, width):
        images = rows(images, size).transpose(1, 2)
    return images.contiguous()


def _weights(targets: Tensor, sources: Tensor, length: Tensor, size: int) -> Tensor:
    """Keys' cubic (a = -0.5, as in Pillow) from rows `sources` of `length` to rows `targets` of `size`."""
    offset = ((2 * sources + 1) * size - (2 * targets[:, None] + 1) * length).abs()
    t = offset * _STEP // (2 * length.clamp(min=size))
    t = torch.where(t < 2 * _STEP, t, 2 * _STEP)
    near = (3 * t - 5 * _STEP) * t * t + 2 * _STEP**3
    far = (_STEP - t) * (t - 2 * _STEP) * (t - 2 * _STEP)
    kernel = torch.where(t < _STEP, near, far) // _STEP
    # Rounding the running sum, not each weight, makes the total exact: flat areas keep their value.
    running, total = kernel.cumsum(1), kernel.sum(1, keepdim=True)
    before, after = ((sums * _ONE + total // 2) // total for sums in (running - kernel, running))
    return (after - before).float()


def _blend(weights: Tensor, images: Tensor) -> Tensor:
    sums = weights @ images.flatten(2).float()
    rows = (sums * (1 / _ONE) + 0.5).floor().clamp(0, 255).to(torch.uint8)
    return rows.unflatten(2, (-1, 3))


def _stretch_whole(images: Tensor, size: int) -> Tensor:
    sources = torch.arange(images.shape[1], device=images.device)
    targets = torch.arange(size, device=images.device)
    return _blend(_weights(targets, sources, sources[-1:] + 1, size), images)


def _stretch_in_bands(images: Tensor, size: int) -> Tensor:
    """The same sums without the zeros, which are nearly all of the matrix for a photograph."""
    if images.shape[1] == size:
        return images
    bands = _bands(images.shape[1], size)
    return torch.cat([_blend(weights.to(images.device), images[:, rows]) for rows, weights in bands], 1)


@lru_cache(maxsize=128)
def _bands(length: int, size: int) -> list[tuple[slice, Tensor]]:
    reach = 2 * max(length, size) // size + 2
    bands = []
    for targets in torch.arange(size).split(max(4, _BAND * size // length)):
        start = max(0, int(targets[0]) * length // size - reach)
        stop = min(length, int(targets[-1] + 1) * length // size + reach)
        weights = _weights(targets, torch.arange(start, stop), torch.tensor([length]), size)
        bands.append((slice(start, stop), weights))
    return bands
