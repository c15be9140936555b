"""Features of a fit's images, kept on disk so that a dry run, a resumption and a refit reuse them."""

import hashlib
import shutil
import sqlite3
from dataclasses import astuple
from pathlib import Path

import torch
from diskcache import Cache
from torch import Tensor

from ..core.bytes_only import BytesOnly
from ..core.int8 import weight_bits
from ..core.paths import cache_dir
from ..core.pretrained import best_device, half_precision
from .base import Encoder

#: Raise this whenever the features that a pretrained encoder gives change.
_VERSION = 3
#: About 100,000 images for the default encoder. The oldest make room.
_MOST_BYTES = 2**31


def cached_features(encoder: Encoder, pixels: Tensor, *, exact: bool = False) -> Tensor:
    if encoder.stored or not len(pixels):
        return encoder.extract(pixels)
    try:
        return _through_cache(encoder, pixels, exact)
    except sqlite3.OperationalError:
        raise  # A full disk or a lock, which starting again does not cure.
    except sqlite3.DatabaseError:
        shutil.rmtree(_folder())
        return _through_cache(encoder, pixels, exact)


def _through_cache(encoder: Encoder, pixels: Tensor, exact: bool) -> Tensor:
    device = best_device(encoder.device)
    arithmetic = exact, device, half_precision(device), weight_bits()
    how = repr((astuple(encoder.spec), arithmetic, pixels.shape[1:])).encode()
    keys = [hashlib.sha256(how + image.tobytes()).digest() for image in pixels.numpy()]
    with Cache(_folder(), disk=BytesOnly, size_limit=_MOST_BYTES) as cache:
        rows = [cache.get(key) for key in keys]
        missing = [position for position, row in enumerate(rows) if row is None]
        computed = encoder.extract(pixels[missing], exact=exact)
        with cache.transact():
            for position, features in zip(missing, computed, strict=True):
                cache[keys[position]] = rows[position] = features.numpy().tobytes()
    return torch.frombuffer(bytearray().join(rows), dtype=torch.float32).view(len(pixels), -1)


def _folder() -> Path:
    return cache_dir() / "derived" / f"features-{_VERSION}"
