"""A learned prompt as a plain torch module, from a user's image to the image that is sent."""

import copy

import torch
from torch import Tensor, nn

from ..core.pixels import to_float, to_pixels
from ..core.resize import Resize
from ..corrections import Correction
from ..encoders import Encoder
from ..prompts import NoPrompt, Prompt


class Preprocessor(nn.Module):
    """uint8 N x H x W x 3 of any size -> the prompted uint8 N x size x size x 3 images."""

    def __init__(self, size: int, correction: Correction, prompt: Prompt, encoder: Encoder) -> None:
        super().__init__()
        self.resize = Resize(size)
        self.correction = correction
        self.prompt = prompt
        self.encoder = encoder if prompt.reads_features else None

    def forward(self, pixels: Tensor) -> Tensor:
        images = to_float(self.correction(self.resize(pixels)))
        features = images.new_zeros(images.shape[0], 0) if self.encoder is None else self.encoder(images)
        return to_pixels(self.prompt(images, self.prompt.context(features)))


@torch.no_grad()
def apply_prompt(prompt: Prompt, pixels: Tensor, context: Tensor, device: str | None = None) -> Tensor:
    """Prompt 8-bit images, working on `device` or else the prompt's. The result is on the CPU.

    On a CPU they go one at a time. That is as fast, and a rounding never depends on the batch, which
    would turn a cached image into a new one to pay for.
    """
    if isinstance(prompt, NoPrompt) or not len(pixels):
        return pixels
    if device not in (None, "cpu"):
        prompt = copy.deepcopy(prompt).to(device)
    place = next(prompt.parameters()).device
    size = 1 if place.type == "cpu" else 64
    batches = zip(pixels.split(size), context.to(place).split(size), strict=True)
    return torch.cat([to_pixels(prompt(to_float(images.to(place)), told)).cpu() for images, told in batches])
