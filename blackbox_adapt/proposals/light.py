"""Faults of light and colour, which show in the levels of many images together.

Each function takes float images, and returns the step that repairs its fault or None if it sees none.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..corrections import Expose, Flatten, Gamma, Levels, Saturation, Step
from ..corrections.step import blur

#: With fewer images, their subjects show through the mean.
LEAST_FOR_A_MEAN = 12


def pattern(images: Tensor) -> Step | None:
    """Detail that survives averaging, as a watermark, a reflection or a sensor's fixed noise does."""
    if len(images) < LEAST_FOR_A_MEAN:
        return None
    # Two halves of the set share only what is really fixed. Centred subjects leave a smooth trace.
    first, second = (half.mean(0) - blur(half.mean(0), 0.012) for half in images.tensor_split(2))
    if (first * second).mean() <= 0.02 * images.var(0).mean() + 1e-6:
        return None
    mean = images.mean(0)
    return Flatten(torch.stack([torch.ones_like(mean), blur(mean, 0.06) - mean]))


def lighting(images: Tensor) -> Step | None:
    """Parts of the frame in which images differ far less than elsewhere are in shadow or in glare."""
    if len(images) < LEAST_FOR_A_MEAN:
        return None
    spread = blur((images.std(0).mean(0) + 1e-3).log(), 0.03).exp()
    dull, lively = spread.flatten().quantile(torch.tensor([0.1, 0.95]))
    if lively < 2.2 * dull or dull < 0.0015:
        return None
    mean = blur(images.mean(0), 0.03)
    gain = (lively / spread).clamp(max=30).expand_as(mean)
    usual = mean[:, spread >= lively].mean(1)[:, None, None]
    return Flatten(torch.stack([gain, usual - gain * mean]))


def exposure(images: Tensor) -> Step | None:
    """Some images have several times the contrast of others."""
    weak, strong = images.std((1, 2, 3)).quantile(torch.tensor([0.15, 0.85]))
    return Expose(40.0) if strong > 3 * weak else None


def levels(images: Tensor) -> Step | None:
    """A channel that never comes near black, or near white."""
    areas = F.avg_pool2d(images, max(1, images.shape[-1] // 112))
    ends = torch.stack([areas.amin((2, 3)).quantile(0.2, 0), areas.amax((2, 3)).quantile(0.8, 0)])
    spans = ends[1] - ends[0]
    return Levels(ends) if 0.004 < spans.min() < 0.7 else None


def mid_tones(images: Tensor) -> Step | None:
    middle = float(_levels(images).mean(0).median())
    if 0.01 < middle < 0.25 or 0.75 < middle < 0.98:
        return Gamma(min(4.0, math.log(0.45) / math.log(middle)))
    return None


def faded(images: Tensor) -> Step | None:
    """Colour that is there, but far weaker than in photographs."""
    samples = _levels(images)
    colour = float((samples - samples.mean(0)).std(1).mean() / (samples.std() + 1e-6))
    return Saturation(min(6.0, 0.25 / colour)) if 0.015 < colour < 0.08 else None


def _levels(images: Tensor) -> Tensor:
    """3 x many: a sample of each channel's levels."""
    return F.interpolate(images, size=(32, 32)).transpose(0, 1).flatten(1)
