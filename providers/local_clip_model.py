"""The two towers of a CLIP-family checkpoint."""

import math

import torch
from torch import Tensor
from transformers import AutoModel

from . import similarity
from .local_options import LocalOptions
from .local_runner import Runner, Tower
from .local_texts import LocalTexts, find_clip


class ClipModel:
    def __init__(self, options: LocalOptions) -> None:
        checkpoint = find_clip(options.model, options.revision)
        self._model = model = checkpoint.load_model(AutoModel)
        self._scale = float(model.logit_scale.exp())
        self._bias = float(getattr(model, "logit_bias", 0.0))
        # SigLIP 2's variable-resolution models have no image size, and take patches.
        vision = checkpoint.config.vision_config
        self._patch = vision.patch_size if checkpoint.config.model_type == "siglip2" else None
        side = self._patch and self._patch * math.isqrt(vision.num_patches)
        parts = [part for name, part in model.named_children() if name.startswith("vis")]
        tower = Tower(parts, self._embed_images)
        self.runner = Runner(tower, checkpoint.model_input(side), checkpoint, options)
        self.texts = LocalTexts(checkpoint, lambda: model, self.runner.device, self.runner.dtype)

    def logits(self, pixels: Tensor, texts: Tensor) -> Tensor:
        return similarity.logits(self.runner(pixels), texts, self._scale, self._bias)

    def _embed_images(self, images: Tensor) -> Tensor:
        if self._patch is None:
            return self._model.get_image_features(pixel_values=images).pooler_output
        count, grid = len(images), images.shape[-1] // self._patch
        patches = images.reshape(count, 3, grid, self._patch, grid, self._patch).permute(0, 2, 4, 3, 5, 1)
        return self._model.get_image_features(
            pixel_values=patches.reshape(count, grid * grid, -1),
            pixel_attention_mask=torch.ones(count, grid * grid, dtype=torch.int32, device=images.device),
            spatial_shapes=torch.tensor([[grid, grid]] * count),
        ).pooler_output
