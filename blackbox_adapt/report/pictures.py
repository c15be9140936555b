"""The images that the report shows, as data URIs."""

import base64
import io
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from ..adapter import Adapter
from ..adapter.preprocessor import apply_prompt
from ..adapter.results import SuspectLabel
from ..data import LabelledImages

#: Each example may cost a pass through the encoder.
_EXAMPLES = 4
_MISTAKES = 12
_SUSPECTS = 24
_LARGEST_SIDE = 224


def data_uri(pixels: Tensor, largest: int = _LARGEST_SIDE) -> str:
    image, file = Image.fromarray(pixels.cpu().numpy()), io.BytesIO()
    image.thumbnail((largest, largest))
    image.save(file, "PNG", compress_level=3)
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


@torch.no_grad()
def examples(adapter: Adapter, images: LabelledImages) -> list[dict[str, Any]]:
    """A few images from different classes: as they are, what the prompt changes, and as they are sent."""
    order = images.targets.argsort(stable=True)
    count = min(_EXAMPLES, len(order))
    rows = order[(2 * torch.arange(count) + 1) * len(order) // (2 * count)]
    originals, prompt = images.pixels[rows], adapter.prompt
    corrected, features = adapter.correction(originals), torch.zeros(count, 0)
    if prompt.reads_features:
        features = adapter.encoder.extract(corrected, exact=True)
    prompted = apply_prompt(prompt, corrected, prompt.context(features))
    changes = prompted.float() - originals
    # One scale for all, so that a faint prompt shows and the examples can be compared.
    reach = changes.abs().max().clamp(min=1)
    shown = (128 + 127 * changes / reach).round().to(torch.uint8)
    return [
        {
            "name": images.names[row],
            "truth": images.classes[images.targets[row]],
            "original": data_uri(originals[position]),
            "change": data_uri(shown[position]),
            "prompted": data_uri(prompted[position]),
            "reach": int(reach),
        }
        for position, row in enumerate(rows.tolist())
    ]


def mistakes(images: LabelledImages, probabilities: Tensor) -> list[dict[str, Any]]:
    """The wrong answers that were given with the most confidence."""
    confidence, predicted = probabilities.max(1)
    order = confidence.argsort(descending=True, stable=True)
    return [
        {
            "name": images.names[row],
            "truth": images.classes[images.targets[row]],
            "predicted": images.classes[predicted[row]],
            "confidence": float(confidence[row]),
            "original": data_uri(images.pixels[row]),
        }
        for row in order[(predicted != images.targets)[order]][:_MISTAKES].tolist()
    ]


def suspects(training: LabelledImages, found: list[SuspectLabel]) -> list[tuple[SuspectLabel, str]]:
    """The worst of the labels that look wrong, each with its picture."""
    rows = {name: row for row, name in enumerate(training.names)}
    return [(each, data_uri(training.pixels[rows[each.name]])) for each in found[:_SUSPECTS]]
