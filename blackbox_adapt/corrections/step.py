"""The interface of a correction's steps."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Step(nn.Module):
    """One change to float N x 3 x size x size images, from 0 to 1. One tensor, `values`, defines it.

    An image's result never depends on the other images of its batch.
    """

    values: Tensor

    def __init__(self, values: Tensor | Sequence[float] | float) -> None:
        super().__init__()
        self.register_buffer("values", torch.as_tensor(values, dtype=torch.float32).clone().contiguous())

    def describe(self) -> str:
        """What it does, as a command such as "swap red and blue"."""
        raise NotImplementedError


def positions(images: Tensor) -> Tensor:
    """The centres of the pixels along one side, as shares of that side."""
    size = images.shape[-1]
    return (torch.arange(size, device=images.device) + 0.5) / size


def blur(images: Tensor, radius: float) -> Tensor:
    """A Gaussian blur whose standard deviation is `radius` of the side."""
    line = positions(images)
    weights = (-0.5 * ((line[:, None] - line) / radius).square().clamp(max=60)).exp()
    weights = weights / weights.sum(1, keepdim=True)
    return weights @ images @ weights.T
