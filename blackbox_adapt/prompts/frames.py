"""Prompts that put the same learned border on every image."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..settings import Settings
from .base import PAPER_UNIT, Prompt, PromptShape


class _Border(Prompt):
    """One weight for each colour of each cell that touches the border."""

    #: The value of every weight at a neutral start.
    neutral = 0.0
    inside: Tensor
    cell_of_pixel: Tensor

    def __init__(self, settings: Settings, shape: PromptShape) -> None:
        super().__init__(settings, shape)
        self.width = min(max(1, round(settings.border * shape.size)), (shape.size - 1) // 2)
        line = torch.arange(shape.size)
        middle = (line >= self.width) & (line < shape.size - self.width)
        inside = middle[:, None] & middle
        cells = (line // settings.cell)[:, None] * shape.size + line // settings.cell
        used, numbers = cells[~inside].unique(return_inverse=True)
        self.register_buffer("inside", inside, persistent=False)
        self.register_buffer("cell_of_pixel", torch.zeros_like(cells).masked_scatter(~inside, numbers), False)
        count = (3, len(used))
        self.weights = nn.Parameter(
            torch.randn(count) if settings.start == "random" else torch.full(count, self.neutral)
        )

    def pattern(self, code: Tensor) -> Tensor:
        return code.view(3, -1)[:, self.cell_of_pixel]


class Frame(_Border):
    """VP (Bahng et al., 2022): a frame added to the image."""

    def render(self, code: Tensor, images: Tensor, context: Tensor) -> Tensor:
        return images + torch.where(self.inside, 0.0, PAPER_UNIT * self.pattern(code))


class Program(_Border):
    """BAR (Tsai et al., 2020): the image, shrunk, inside an adversarial program."""

    #: Nearly the black of zero padding, but where tanh still has a slope.
    neutral = -1.5

    def render(self, code: Tensor, images: Tensor, context: Tensor) -> Tensor:
        side = len(self.inside) - 2 * self.width
        shrunk = F.pad(F.interpolate(images, size=(side, side), mode="bilinear"), [self.width] * 4)
        return torch.where(self.inside, shrunk, (1 + self.pattern(code).tanh()) / 2)
