"""Pretrained vision backbones as encoders."""

import copy
import math
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.cores import map_over_cores
from ..core.int8 import quantise, weight_bits
from ..core.pixels import calibration_cards, to_float
from ..core.pretrained import Checkpoint, half_precision
from ..errors import UsageError
from .base import Encoder, EncoderSpec
from .dinov2 import streamline

_PRETRAINED_SIZE = 224
#: A seventh of the work, and still enough to tell where the subject is.
_GLANCE_SIZE = 84
#: The images that one core takes at a time. More would not stay in its cache.
_CORE_BATCH = 4


class PretrainedEncoder(Encoder):
    """Any transformers vision backbone, transformer or convolutional."""

    stored = False

    def __init__(self, spec: EncoderSpec) -> None:
        checkpoint = Checkpoint.find(spec.name, spec.revision)
        super().__init__(replace(spec, name=checkpoint.name, revision=checkpoint.revision))
        self.backbone = _load_backbone(checkpoint)
        # DINOv2's configuration names 518 px, but it takes any size, at a fifth of the cost for 224.
        any_size = checkpoint.config.model_type.startswith("dino")
        self.model_input = checkpoint.model_input(_PRETRAINED_SIZE if any_size else None)
        self._full_size = self.model_input.size
        self._glance_size = _GLANCE_SIZE if any_size else self._full_size
        try:
            with torch.no_grad():
                views = self._describe(torch.zeros(1, 3, _PRETRAINED_SIZE, _PRETRAINED_SIZE))
        except (TypeError, ValueError, AttributeError) as error:
            raise UsageError(f"{spec.name} is not a vision backbone. Try facebook/dinov2-small.") from error
        for name, view in views.items():
            self.views[name] = slice(self.width, self.width + view.shape[1])

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process loads the same revision, since the hooks that transformers adds do not pickle."""
        return type(self), (self.spec,), {"device": self.device}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        # Packed int8 weights cannot be copied, and are made again when they are needed.
        vars(twin).update(copy.deepcopy({k: v for k, v in vars(self).items() if k != "_in_int8"}, memo))
        return twin

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat(list(self._describe(images).values()), 1)

    def glance(self, pixels: Tensor) -> Tensor:
        self.model_input.size = self._glance_size
        try:
            return self.extract(pixels)
        finally:
            self.model_input.size = self._full_size

    def _quickly(self, pixels: Tensor, device: torch.device) -> Tensor:
        if self.spec.int8 and device.type == "cpu" and weight_bits() and (twin := self._in_int8):
            return torch.cat(
                map_over_cores(lambda part: twin(to_float(part)), pixels.cpu().split(_CORE_BATCH))
            )
        half = half_precision(device)
        with torch.autocast(device.type, half, enabled=half != torch.float32):
            return self._in_batches(pixels, device)

    @cached_property
    def _in_int8(self) -> Self | None:
        """A copy, since exports need the original. None for a model that int8 does not suit."""
        twin = copy.deepcopy(self)
        if twin.backbone.config.model_type == "dinov2" and twin.backbone.config.qkv_bias:
            streamline(twin.backbone)
        twin.backbone.to(half_precision(torch.device("cpu")))
        # The rounding must be the same whether or not a glance came first.
        twin.model_input.size = self._full_size
        suited = quantise(twin, calibration_cards(_PRETRAINED_SIZE), narrowing_too=True)
        twin.model_input = self.model_input
        return twin if suited else None

    def _describe(self, images: Tensor) -> dict[str, Tensor]:
        inputs = self.model_input(images).to(self.backbone.dtype)
        layers = self.backbone(pixel_values=inputs, output_hidden_states=True)
        if self.spec.output == "summary":
            return {"summary": _split(layers.hidden_states[-1])[0]}
        depth = len(layers.hidden_states) - 1
        _, middle = _split(layers.hidden_states[round(depth / 2)], normalise=True)
        late_summary, late = _split(layers.hidden_states[round(depth * 3 / 4)], normalise=True)
        last_summary, _ = _split(layers.last_hidden_state)
        patches = late.flatten(2)
        views = {
            "object": [late_summary, last_summary],
            "texture": [patches.mean(2), patches.std(2), patches.amax(2)],
            "centre": [_centre(middle), _centre(late)],
        }
        return {name: torch.cat([F.normalize(part) for part in parts], 1) for name, parts in views.items()}


def _load_backbone(checkpoint: Checkpoint) -> Any:
    from transformers import AutoModel, ViTConfig, ViTModel

    if checkpoint.config.model_type == "vit_mae":
        # The MAE class hides three quarters of the patches at random.
        config = ViTConfig.from_dict(checkpoint.config.to_dict() | {"model_type": "vit"})
        return checkpoint.load_model(ViTModel, config=config, add_pooling_layer=False)
    model = checkpoint.load_model(AutoModel)
    return getattr(model, "vision_model", model)


def _split(layer: Tensor, *, normalise: bool = False) -> tuple[Tensor, Tensor]:
    """A layer's N x C summary (its class token, else its mean) and its N x C x H x W patches."""
    tokens = (layer.flatten(2).transpose(1, 2) if layer.ndim == 4 else layer).float()
    if normalise:
        tokens = F.layer_norm(tokens, tokens.shape[-1:])
    side = math.isqrt(tokens.shape[1])
    extra = tokens.shape[1] - side * side
    patches = tokens[:, extra:].transpose(1, 2).unflatten(2, (side, side))
    return tokens[:, 0] if extra else tokens.mean(1), patches


def _centre(patches: Tensor) -> Tensor:
    """The middle half of the image, as 2 x 2 cells."""
    side = patches.shape[-1]
    cell = max(1, side // 4)
    middle = slice(side // 2 - cell, side // 2 + cell)
    return F.avg_pool2d(patches[..., middle, middle], cell).flatten(1)
