"""The default prompt: a local classifier, the gate, picks a correction for each image."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..settings import Settings
from .base import Prompt, PromptShape
from .captions import CAPTION_SHAPE
from .corrections import CODE_LENGTH, correct

#: The constant beside the gate's probabilities, which feeds the part of the code that all images share.
_SHARED = 0.3
#: A threshold that no probability reaches.
NEVER = 2.0


class GatedPrompt(Prompt):
    """code = start + [gate probabilities, constant] @ weights; then, if the gate is sure, a caption.

    Beside a readout there is no gate: the readout hears the local encoder directly, and needs the
    provider's opinion to be independent of it.
    """

    start: Tensor
    gate_weight: Tensor
    gate_bias: Tensor
    captions: Tensor
    caption_threshold: Tensor

    def __init__(self, settings: Settings, shape: PromptShape) -> None:
        super().__init__(settings, shape)
        gated = shape.features > 0 and not settings.readout
        self.reads_features = gated
        self.has_captions = gated and settings.captions
        classes = shape.classes if gated else 0
        self.weights = nn.Parameter(torch.zeros(classes + 1, CODE_LENGTH))
        self.register_buffer("start", torch.zeros(CODE_LENGTH))
        self.register_buffer("gate_weight", torch.zeros(shape.features if gated else 0, classes))
        self.register_buffer("gate_bias", torch.zeros(classes))
        count = classes if self.has_captions else 0
        self.register_buffer("captions", torch.zeros(count, *CAPTION_SHAPE, dtype=torch.uint8))
        self.register_buffer("caption_threshold", torch.tensor(NEVER))

    def context(self, features: Tensor) -> Tensor:
        return (
            (features @ self.gate_weight + self.gate_bias).softmax(1)
            if self.reads_features
            else features[:, :0]
        )

    def code(self, context: Tensor) -> Tensor:
        shared = (self.start + _SHARED * self.weights[-1]).expand(context.shape[0], -1)
        return shared + context @ self.weights[:-1] if self.reads_features else shared

    def render(self, code: Tensor, images: Tensor, context: Tensor) -> Tensor:
        corrected = correct(code, images)
        if not self.has_captions:
            return corrected
        size = images.shape[-1]
        top = size // 4
        captions = self.captions[context.argmax(1)][:, None] / 255
        band = F.interpolate(captions, size=(size - 2 * top, size), mode="bilinear").expand(-1, 3, -1, -1)
        captioned = torch.cat([corrected[:, :, :top], band, corrected[:, :, size - top :]], 2)
        return torch.where(self.captioned(context)[:, None, None, None], captioned, corrected)

    def captioned(self, context: Tensor) -> Tensor:
        """Which images get a caption."""
        if not self.has_captions:
            return torch.zeros(len(context), dtype=torch.bool, device=context.device)
        return context.amax(1) >= self.caption_threshold
