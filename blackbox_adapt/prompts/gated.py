"""The part of the default prompt that follows the local head, which as its gate picks each image's code."""

import torch
from torch import Tensor, nn

from ..corrections import Correction
from ..settings import Settings
from .base import Prompt, PromptShape
from .steering import CODE_LENGTH, steer

#: The constant beside the gate's probabilities, which feeds the part of the code that all images share.
_SHARED = 0.3


class GatedPrompt(Prompt):
    """code = start + [gate probabilities, constant] @ weights.

    Beside a readout there is no gate: the readout hears the local encoder directly, and needs the
    provider's opinion to be independent of it. `start` is zero, except in adapters of format 1.
    """

    start: Tensor
    gate_weight: Tensor
    gate_bias: Tensor

    def __init__(self, settings: Settings, shape: PromptShape) -> None:
        super().__init__(settings, shape)
        gated = shape.features > 0 and not settings.readout
        self.reads_features = gated
        classes = shape.classes if gated else 0
        #: Steps of the correction that help the provider and would hinder the local head.
        self.view = Correction()
        self.weights = nn.Parameter(torch.zeros(classes + 1, CODE_LENGTH))
        self.register_buffer("start", torch.zeros(CODE_LENGTH))
        self.register_buffer("gate_weight", torch.zeros(shape.features if gated else 0, classes))
        self.register_buffer("gate_bias", torch.zeros(classes))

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
        return steer(code, self.view.render(images))
