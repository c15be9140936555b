"""Steps that remove noise, bands and blur."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .step import Step


def cosine_basis(size: int) -> Tensor:
    """The orthonormal discrete cosine transform. Row k makes k / 2 cycles across the image."""
    line = torch.arange(size, dtype=torch.float64)
    return F.normalize((math.pi / size * line[:, None] * (line + 0.5)).cos()).float()


class Filter(Step):
    """`values` is size x size: the gain of each frequency of the cosine transform."""

    basis: Tensor

    def __init__(self, values: Tensor) -> None:
        super().__init__(values)
        self.register_buffer("basis", cosine_basis(len(values)), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.basis.T @ (self.values * (self.basis @ images @ self.basis.T)) @ self.basis

    def describe(self) -> str:
        return "sharpen" if self.values.max() > 1 else "filter out bands"


class Denoise(Step):
    """Drops what is too faint to tell from noise in overlapping blocks, which keeps edges sharp.

    `values` is the noise's standard deviation in brightness and in two colour differences.
    """

    _BLOCK = 8
    #: In standard deviations: a block's frequency of this strength is halved.
    _THRESHOLD = 2.5
    colours: Tensor
    basis: Tensor

    def __init__(self, values: Tensor) -> None:
        super().__init__(values)
        self.register_buffer("colours", cosine_basis(3), persistent=False)
        self.register_buffer("basis", cosine_basis(self._BLOCK), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        size, block = images.shape[-1], self._BLOCK
        span = (-(-size // block) + 1) * block
        # Lifted by 2, so that a block's mean is always far above the threshold.
        planes = F.pad(_mix(self.colours, images) + 2, [block, span - size] * 2, mode="replicate")
        threshold = self._THRESHOLD * self.values[:, None, None]
        total = torch.zeros_like(images)
        # Averaging over grids of blocks at evenly scattered offsets hides the blocks' edges.
        for top in range(block):
            left = 3 * top % block
            strengths = _blockwise(self.basis, planes[..., top : top + span, left : left + span])
            power = (strengths / threshold).square().square()
            cleaned = _blockwise(self.basis.T, strengths * power / (power + 1))
            total = total + cleaned[..., block - top :, block - left :][..., :size, :size]
        return _mix(self.colours.T, total / block - 2)

    def describe(self) -> str:
        return "remove noise"


class Despeckle(Step):
    """Replaces a pixel with the median of its 3 x 3 neighbourhood where they differ by about `values`."""

    def forward(self, images: Tensor) -> Tensor:
        median = local_median(images)
        return images + (median - images) * (2 * (median - images).abs() / self.values - 1).clamp(0, 1)

    def describe(self) -> str:
        return "remove specks"


def local_median(images: Tensor) -> Tensor:
    """The 3 x 3 median from minima and maxima alone, because ONNX has no median."""
    padded = F.pad(images, [1] * 4, mode="replicate")
    low, middle, high = _sorted(padded[..., :-2, :], padded[..., 1:-1, :], padded[..., 2:, :])
    low, middle, high = (
        _sorted(part[..., :-2], part[..., 1:-1], part[..., 2:])[rank]
        for part, rank in ((low, 2), (middle, 1), (high, 0))
    )
    return _sorted(low, middle, high)[1]


def _sorted(first: Tensor, second: Tensor, third: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = torch.minimum(first, second), torch.maximum(first, second)
    return low.minimum(third), high.minimum(third).maximum(low), high.maximum(third)


def _mix(matrix: Tensor, images: Tensor) -> Tensor:
    return (matrix @ images.flatten(2)).view_as(images)


def _blockwise(matrix: Tensor, images: Tensor) -> Tensor:
    """matrix @ block @ matrix.T for every block."""
    for _ in range(2):
        rows = images.reshape(-1, len(matrix)) @ matrix.T
        images = rows.view(images.shape).transpose(2, 3)
    return images
