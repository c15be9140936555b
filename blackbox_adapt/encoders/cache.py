"""Features of a fit's images, kept on disk so that a dry run and every resumption reuse them."""

import hashlib
from dataclasses import astuple

import safetensors.torch
from torch import Tensor

from ..core.paths import cache_dir, write_atomically
from ..core.pretrained import best_device, half_precision
from .base import Encoder

#: Raise this whenever the features that a pretrained encoder gives change.
_VERSION = 1


def cached_features(encoder: Encoder, pixels: Tensor, *, exact: bool = False) -> Tensor:
    if encoder.stored:
        return encoder.extract(pixels)
    device = best_device()
    digest = hashlib.sha256(
        repr((astuple(encoder.spec), exact, device, half_precision(device), pixels.shape)).encode()
    )
    digest.update(pixels.contiguous().numpy().data)
    path = cache_dir() / "derived" / f"features-{_VERSION}-{digest.hexdigest()[:32]}.safetensors"
    try:
        return safetensors.torch.load(path.read_bytes())["features"]
    except (FileNotFoundError, safetensors.SafetensorError):
        features = encoder.extract(pixels, exact=exact)
        write_atomically(path, safetensors.torch.save({"features": features}))
        return features
