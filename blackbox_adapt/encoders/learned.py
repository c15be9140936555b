"""Encoders that need no pretrained weights."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..core.pixels import to_float
from .base import Encoder, EncoderSpec

_SIDE = 32


def _shrink(images: Tensor) -> Tensor:
    pooled = F.avg_pool2d(images, max(1, images.shape[-1] // _SIDE))
    return 2 * F.interpolate(pooled, size=(_SIDE, _SIDE), mode="bilinear") - 1


def _thumbnails(pixels: Tensor) -> Tensor:
    return torch.cat([_shrink(to_float(batch)) for batch in pixels.split(64)])


class PcaEncoder(Encoder):
    """The leading principal components of 32 px thumbnails."""

    _COMPONENTS, _MOST_IMAGES = 98, 2000
    mean: Tensor
    components: Tensor

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__(spec)
        self.views = {"pca": slice(0, self._COMPONENTS)}
        self.register_buffer("mean", torch.zeros(3 * _SIDE**2))
        self.register_buffer("components", torch.zeros(3 * _SIDE**2, self._COMPONENTS))

    def learn(self, pixels: Tensor) -> None:
        sample = pixels[:: -(-len(pixels) // self._MOST_IMAGES)]
        thumbnails = _thumbnails(sample).flatten(1)
        self.mean = thumbnails.mean(0)
        _, spread, directions = torch.linalg.svd(thumbnails - self.mean, full_matrices=False)
        count = min(self._COMPONENTS, len(sample) - 1)
        scale = (spread[:count].square().mean() / len(sample)).sqrt().clamp(min=1e-6)
        self.components[:, :count] = directions[:count].T / scale

    def forward(self, images: Tensor) -> Tensor:
        return (_shrink(images).flatten(1) - self.mean) @ self.components


class ScratchEncoder(Encoder):
    """A small convolutional network, trained on the user's images as one half of an autoencoder."""

    _STEPS, _BATCH = 200, 32

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__(spec)
        self.views = {"scratch": slice(0, 16 * 4 * 4)}
        self.layers = nn.Sequential(
            nn.Conv2d(3, 16, 4, 2, 1),
            nn.GELU(),
            nn.Conv2d(16, 32, 4, 2, 1),
            nn.GELU(),
            nn.Conv2d(32, 16, 4, 2, 1),
        )

    @torch.enable_grad()
    def learn(self, pixels: Tensor) -> None:
        decoder = nn.Sequential(
            nn.ConvTranspose2d(16, 32, 4, 2, 1), nn.GELU(), nn.ConvTranspose2d(32, 3, 4, 4)
        )
        autoencoder = nn.Sequential(self.layers, decoder).requires_grad_(True)
        adam = torch.optim.Adam(autoencoder.parameters(), lr=3e-3)
        thumbnails = _thumbnails(pixels)
        for _ in range(self._STEPS):
            batch = thumbnails[torch.randint(len(thumbnails), (self._BATCH,))]
            F.mse_loss(autoencoder(batch + 0.1 * torch.randn_like(batch)), batch).backward()
            adam.step()
            adam.zero_grad()
        self.requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(_shrink(images)).flatten(1)
