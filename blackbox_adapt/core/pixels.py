"""An image is sent as 8-bit N x H x W x 3, and computed on as float N x 3 x H x W from 0 to 1."""

import torch
from torch import Tensor


def to_float(pixels: Tensor) -> Tensor:
    return pixels.permute(0, 3, 1, 2).contiguous().float() / 255


def to_pixels(images: Tensor) -> Tensor:
    return (images.clamp(0, 1) * 255).round().to(torch.uint8).permute(0, 2, 3, 1).contiguous()


def calibration_cards(size: int) -> Tensor:
    """Four fixed, very different float images: two smooth, one noisy and one nearly black."""
    generator = torch.Generator().manual_seed(0)
    coarse = torch.rand(4, 3, 14, 14, generator=generator)
    cards = torch.nn.functional.interpolate(coarse, size=(size, size), mode="bicubic")
    cards[1] = 0.7 + 0.3 * cards[1]
    cards[2] = 0.3 * cards[2] + 0.2 + 0.3 * torch.rand(3, size, size, generator=generator)
    cards[3] *= 0.1
    return cards.clamp(0, 1)
