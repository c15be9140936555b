"""Holding our preprocessing, which runs on the model's device, to the model's own processor."""

import logging

import torch
from PIL import Image
from torch import Tensor

from blackbox_adapt.core.pretrained import Checkpoint, ModelInput
from blackbox_adapt.errors import UsageError

#: Plain colours pass through any resize and crop, so they show what else a processor does. The first two
#: give each channel's scale, and the third the channels' order.
_COLOURS = ((0, 0, 0), (255, 255, 255), (200, 90, 30))


def corrected_input(checkpoint: Checkpoint, configured: ModelInput) -> ModelInput | None:
    """What the processor does, if that is not what the checkpoint's settings seem to say."""
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    try:
        processor = checkpoint.load(AutoImageProcessor)
    except UsageError as error:
        logging.getLogger("blackbox_adapt").warning(
            "The pixels for %s follow its settings, unchecked, because its processor does not load (%s).",
            checkpoint.name,
            " ".join(str(error.__cause__).split())[:200],
        )
        return None
    cards = [Image.new("RGB", (configured.size, configured.size), colour) for colour in _COLOURS]
    pixels = processor(cards, return_tensors="pt").get("pixel_values")
    if pixels is not None and pixels.ndim == 4 and pixels.shape[1] == 3:
        height, width = pixels.shape[2:]
        size = height if height == width else configured.size
        black, white, _ = wanted = pixels[:, :, height // 2, width // 2].double()
        if size == configured.size and _gives(configured, wanted):
            return None
        std = 1 / (white - black)
        for bgr in (False, True):
            if _gives(found := ModelInput(size, (-black * std).tolist(), std.tolist(), bgr=bgr), wanted):
                return found
    raise UsageError(f"local-hf cannot prepare images as the processor of {checkpoint.name} does.")


def _gives(model_input: ModelInput, wanted: Tensor) -> bool:
    """To within a quarter of a grey level."""
    cards = (torch.tensor(_COLOURS) / 255)[:, :, None, None].expand(
        -1, -1, model_input.size, model_input.size
    )
    error = (model_input(cards)[:, :, 0, 0] - wanted).abs()
    return bool((error <= (wanted[1] - wanted[0]).abs() / 1000).all())
