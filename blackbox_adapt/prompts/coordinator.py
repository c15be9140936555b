"""BlackVIP's Coordinator (Oh et al., 2023): a tiny decoder paints a prompt from the encoder's summary."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..settings import Settings
from .base import PAPER_UNIT, Prompt, PromptShape

_SEED_SIDE = 7
_SEED_CHANNELS = 32
_STAGE_CHANNELS = (64, 32, 32, 16)
#: Enough images to estimate batch-norm statistics, in little memory.
_CALIBRATION_IMAGES = 128


class _Decoder(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.channels = channels = max(_SEED_CHANNELS, features // _SEED_SIDE**2 + 1)
        self.trigger = nn.Parameter(0.1 * torch.rand(channels * _SEED_SIDE**2 - features))
        self.stages = nn.Sequential()
        for stage, narrowed in enumerate(_STAGE_CHANNELS):
            widened = 2 * channels if stage == 0 else channels
            self.stages += nn.Sequential(
                nn.ConvTranspose2d(channels, widened, 2, stride=2, groups=channels),
                nn.Conv2d(widened, narrowed, 1, bias=False),
                nn.BatchNorm2d(narrowed, momentum=1.0),
                nn.GELU(),
            )
            channels = narrowed
        self.paint = nn.ConvTranspose2d(channels, 3, 2, stride=2, bias=False)

    @torch.no_grad()
    def start_neutral(self) -> None:
        """Paint nothing, and smoothly once it learns: random upsampling kernels can only paint speckle."""
        self.paint.weight.normal_()
        for layer in self.modules():
            if isinstance(layer, nn.ConvTranspose2d):
                layer.weight.copy_(layer.weight[..., :1, :1].clone())
        # With the last batch norm at zero, its 32 weights are all that a perturbation shows at first. They
        # stand for plain and blockwise changes of colour, which a small budget can learn.
        self.stages.get_parameter(f"{len(self.stages) - 2}.weight").zero_()

    def forward(self, features: Tensor) -> Tensor:
        seed = torch.cat([self.trigger.expand(features.shape[0], -1), features], 1)
        return self.paint(self.stages(seed.view(-1, self.channels, _SEED_SIDE, _SEED_SIDE)))


class Coordinator(Prompt):
    reads_features = True
    encoder_output = "summary"

    def __init__(self, settings: Settings, shape: PromptShape) -> None:
        super().__init__(settings, shape)
        self.gain = settings.strength * PAPER_UNIT
        self.decoder = _Decoder(shape.features)
        if settings.start == "neutral":
            self.decoder.start_neutral()

    def render(self, code: Tensor, images: Tensor, context: Tensor) -> Tensor:
        named = dict(self.decoder.named_parameters())
        parts = code[0].split([weights.numel() for weights in named.values()])
        weights = {name: part.view_as(named[name]) for name, part in zip(named, parts, strict=True)}
        return self._add(images, torch.func.functional_call(self.decoder, weights, context))

    def forward(self, images: Tensor, context: Tensor) -> Tensor:
        return self._add(images, self.decoder(context))

    def _add(self, images: Tensor, painted: Tensor) -> Tensor:
        if painted.shape[-1] != images.shape[-1]:
            painted = F.interpolate(painted, size=images.shape[-2:], mode="bilinear")
        return images + self.gain * painted

    @torch.no_grad()
    def freeze(self, context: Tensor) -> None:
        # With momentum 1 the running statistics are those of the last batch.
        self.decoder.train()(context[:: -(-len(context) // _CALIBRATION_IMAGES)])
        self.decoder.eval()
