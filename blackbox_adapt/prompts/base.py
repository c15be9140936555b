"""The interface of every prompt."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..settings import Settings

#: CLIP's standard deviation: the papers add their prompts in these units.
PAPER_UNIT = 0.27


@dataclass(frozen=True)
class PromptShape:
    """The sizes that a prompt is built for."""

    size: int
    classes: int
    features: int


class Prompt(nn.Module):
    """Images are float N x 3 x size x size, from 0 to 1. The caller clips and rounds the result.

    Training perturbs the code and never the prompt itself. By default the code is all its weights.
    """

    #: Whether it needs the encoder's features, and in which form: see `EncoderSpec.output`.
    reads_features = False
    encoder_output = "views"

    def __init__(self, settings: Settings, shape: PromptShape) -> None:
        super().__init__()

    def prepare(self, features: Tensor) -> None:
        """Called once on a new prompt, with the training images' encoder features."""

    def context(self, features: Tensor) -> Tensor:
        """What `code` and `render` are told about each image, from its N x F encoder features."""
        return features

    def code(self, context: Tensor) -> Tensor:
        """G x D values, differentiable in the weights: G is 1, or N for one code an image."""
        return nn.utils.parameters_to_vector(self.parameters())[None]

    def render(self, code: Tensor, images: Tensor, context: Tensor) -> Tensor:
        raise NotImplementedError

    def freeze(self, context: Tensor) -> None:
        """Called with the training images' context before use, to fix any batch statistics."""

    def forward(self, images: Tensor, context: Tensor) -> Tensor:
        return self.render(self.code(context), images, context)


class NoPrompt(Prompt):
    def code(self, context: Tensor) -> Tensor:
        return torch.zeros(1, 0)

    def render(self, code: Tensor, images: Tensor, context: Tensor) -> Tensor:
        return images
