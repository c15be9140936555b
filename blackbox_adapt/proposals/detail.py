"""Faults of the sensor and the lens, which show in the fine detail of many images together.

Each function takes float images, and returns the step that repairs its fault or None if it sees none.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..corrections import Denoise, Despeckle, Filter, Step
from ..corrections.filters import cosine_basis, local_median

#: Fine detail needs few images, since each has thousands of pixels.
_IMAGES = 24
#: A frequency with this many times the usual power of its fineness is interference.
_BAND = 60


def specks(images: Tensor) -> Step | None:
    """Pixels far from their neighbours, in all parts of the image: fine detail has its places."""
    images = images[:8]
    distance = (images - local_median(images)).abs()
    far = max(float(images.std()), 8 * float(distance.median()), 0.02)
    shares = F.adaptive_avg_pool2d((distance > far).float().mean(1), 4)
    return Despeckle(far / 2) if shares.quantile(0.2) > 0.004 else None


def bands(images: Tensor) -> Step | None:
    # What is the same in every image is left to `pattern`, which can subtract it exactly.
    power = _power(images[:_IMAGES]).minimum(_power(images[:_IMAGES] - images.mean(0)))
    rings = _rings(len(power))
    excess = power / _ring_medians(power)[rings] * (rings >= 6)
    peaks = excess > _BAND
    if power[peaks].sum() <= 0.03 * power.flatten()[1:].sum():
        return None
    # A band that does not fit the image a whole number of times spills into the frequencies around it.
    around = F.max_pool2d(peaks[None].float(), 17, 1, 8)[0].bool()
    return Filter(torch.where(around & (excess > 4), 1 / excess, 1.0))


def noise(images: Tensor) -> Step | None:
    """Photographs have little power at the finest frequencies, and noise has as much there as anywhere."""
    planes = torch.einsum("kc,nchw->knhw", cosine_basis(3), images[:_IMAGES])
    half = images.shape[-1] // 2
    basis = cosine_basis(images.shape[-1])[half:]
    # Back among the pixels, edges are a minority that the median ignores.
    finest = basis.T @ basis @ planes @ basis.T @ basis
    spreads = finest.abs().flatten(2).median(2).values.median(1).values * 2 / 0.6745
    return Denoise(spreads.clamp(min=1e-3)) if spreads[0] > 0.13 * images.std() + 1e-4 else None


def softness(images: Tensor) -> Step | None:
    """A photograph's power falls about as frequency ** -2.8. Restore that wherever it is above the noise."""
    power = _power(images[:_IMAGES])
    rings, size = _rings(len(power)), len(power)
    found = _ring_medians(power)
    anchor = max(2, size // 28)
    natural = found[anchor] * (anchor / torch.arange(len(found)).clamp(min=1)) ** 2.8
    kept = (found / natural).clamp(max=1)
    if kept[size // 5] > 0.05:
        return None
    floor = found[size * 3 // 4]
    gain = (1 - 2 * floor / found).clamp(min=0) / kept.sqrt()
    gain[: anchor + 1] = 1
    return Filter(gain.clamp(max=12)[rings]) if gain.max() > 1.5 else None


def _power(images: Tensor) -> Tensor:
    """Each frequency's power in a typical image: a few striped subjects do not move it."""
    basis = cosine_basis(images.shape[-1])
    power = (basis @ images @ basis.T).square().mean(1)
    return power.median(0).values + 1e-7


def _rings(size: int) -> Tensor:
    line = torch.arange(size).float()
    return line[:, None].hypot(line).round().long().clamp(max=size - 1)


def _ring_medians(power: Tensor) -> Tensor:
    rings = _rings(len(power)).flatten()
    ordered = power.flatten()[rings.argsort()]
    return torch.stack([ring.median() for ring in ordered.split(rings.bincount().tolist())])
