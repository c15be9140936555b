"""The papers' augmentation."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def crop_and_flip(images: Tensor, random: torch.Generator) -> Tensor:
    """A random resized crop (8% to all of the area, sides from 3:4 to 4:3), mirrored half of the time."""
    area, aspect, flip, x, y = torch.rand(5, len(images), generator=random, device=images.device)
    side, stretch = (0.08 + 0.92 * area).sqrt(), ((aspect - 0.5) * math.log(4 / 3)).exp()
    width, height = (side * stretch).clamp(max=1), (side / stretch).clamp(max=1)
    zero = torch.zeros_like(area)
    across = [torch.where(flip < 0.5, -width, width), zero, (2 * x - 1) * (1 - width)]
    down = [zero, height, (2 * y - 1) * (1 - height)]
    grid = F.affine_grid(
        torch.stack(across + down, 1).view(-1, 2, 3), list(images.shape), align_corners=False
    )
    return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
