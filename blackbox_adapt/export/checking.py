"""Comparing exported files with the adapter that they came from."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..adapter import Adapter
from ..adapter.preprocessor import apply_prompt
from ..core.pixels import calibration_cards, to_pixels
from ..core.resize import Resize
from ..core.scores import ScoreSpace
from ..errors import AdapterError

_LEAST_CLOSE_PIXELS = 0.999
_LARGEST_PROBABILITY_ERROR = 0.005


@dataclass(frozen=True)
class Check:
    """The worse of two batches."""

    #: The share of the preprocessor's values that are within one grey level of the adapter's.
    close_pixels: float
    probability_error: float


@torch.no_grad()
def check(
    adapter: Adapter,
    preprocessor: Callable[..., Tensor],
    readout: Callable[..., Tensor],
    local: Callable[..., Tensor] | None = None,
) -> Check:
    """Raises unless all agree with the steps of `Adapter.predict`, at shapes that were not traced."""
    size, record, prompt = adapter.manifest.size, adapter.manifest.provider, adapter.prompt
    cards = to_pixels(calibration_cards(size + 61))
    close, errors = [], []
    for images in (cards[:1, :size, :size].contiguous(), cards[:, : size // 2 + 3].contiguous()):
        resized = adapter.correction(Resize(size)(images))
        features = adapter.encoder.extract(resized, exact=True)
        expected = apply_prompt(prompt, resized, prompt.context(features))
        close.append(((preprocessor(images).int() - expected).abs() <= 1).double().mean())
        scores = _scores(record.space, len(images)) if record else torch.zeros(len(images), 0)
        probabilities = adapter.probabilities(features, record.space(scores) if record else None)
        errors.append((readout(images, scores) - probabilities).abs().max())
        if local:
            errors.append((local(images) - adapter.probabilities(features)).abs().max())
    result = Check(float(torch.stack(close).min()), float(torch.stack(errors).max()))
    if not (
        result.close_pixels >= _LEAST_CLOSE_PIXELS and result.probability_error <= _LARGEST_PROBABILITY_ERROR
    ):
        raise AdapterError(
            f"The export differs from the adapter, so nothing was written. {result.close_pixels:.2%} of its "
            "pixel values are within one grey level, and its probabilities are off by up to "
            f"{result.probability_error:.2g}. Try the other --format."
        )
    return result


def _scores(space: ScoreSpace, count: int) -> Tensor:
    """Made-up replies; every second one leaves labels out."""
    scores = torch.randn(count, len(space.labels), generator=torch.Generator().manual_seed(0))
    if space.kind != "logits":
        scores = scores.softmax(1) if space.kind == "probabilities" else scores.sigmoid()
    scores[1::2, 1::2] = math.nan
    return scores
