"""BlackVIP's Coordinator (Oh et al., 2023): a tiny decoder paints a prompt from the encoder's summary."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..settings import Settings
from .base import PAPER_UNIT, Prompt, PromptShape

_SEED_SIDE = 7
_SEED_CHANNELS = 32
#: The width of the published encoder. The rest of the seed is the trigger.
_PAPER_FEATURES = 768
_STAGE_CHANNELS = (64, 32, 32, 16)
_PAINTED_SIDE = _SEED_SIDE * 2 ** (len(_STAGE_CHANNELS) + 1)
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
        for layer in self.stages:
            if isinstance(layer, nn.ConvTranspose2d):
                layer.weight.fill_(1.0)
            elif isinstance(layer, nn.Conv2d):
                # So that the features reach the last layer with none of their directions squeezed.
                nn.init.orthogonal_(layer.weight)
        self.paint.weight.zero_()

    def forward(self, features: Tensor) -> Tensor:
        seed = torch.cat([self.trigger.expand(features.shape[0], -1), features], 1)
        return self.paint(self.stages(seed.view(-1, self.channels, _SEED_SIDE, _SEED_SIDE)))


class _MainComponents(nn.Module):
    """Features -> `_PAPER_FEATURES` values that repeat their leading components at every place of the seed.

    Each place paints one of 7 x 7 blocks. As published it reads a few raw features, and others than its
    neighbours do, so what one block learns is of no use to the rest.
    """

    mean: Tensor
    directions: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("directions", torch.zeros(features, _PAPER_FEATURES // _SEED_SIDE**2))

    def learn(self, features: Tensor) -> None:
        self.mean = features.mean(0)
        # Only halfway to equal spreads, which would leave uncorrelated features in no order.
        spread = features.std(0, correction=0).sqrt().clamp(min=1e-3)
        standard = (features - self.mean) / spread
        _, sizes, directions = torch.linalg.svd(standard, full_matrices=False)
        count = min(self.directions.shape[1], len(features) - 1)
        # A direction's sign is arbitrary, and a run may be resumed on another machine.
        directions = directions * directions.gather(1, directions.abs().argmax(1, keepdim=True)).sign()
        # Likewise halfway to whitening, since the weaker components hold more noise.
        directions = directions[:count].T / sizes[:count].clamp(min=1e-3).sqrt()
        scale = (standard @ directions).square().mean().sqrt().clamp(min=1e-6)
        self.directions[:, :count] = directions / spread[:, None] / scale

    def forward(self, features: Tensor) -> Tensor:
        repeated = ((features - self.mean) @ self.directions)[..., None].expand(-1, -1, _SEED_SIDE**2)
        return F.pad(repeated.flatten(1), (_PAPER_FEATURES % _SEED_SIDE**2, 0))


class Coordinator(Prompt):
    """With cells, the code is the mean colour that it paints in each cell of each image.

    One reply then measures a slope among a few values instead of ten thousand weights, and the chain rule
    through the decoder, which runs here, is exact.
    """

    reads_features = True
    encoder_output = "summary"

    def __init__(self, settings: Settings, shape: PromptShape) -> None:
        super().__init__(settings, shape)
        self.gain = settings.strength * PAPER_UNIT
        self.decoder = _Decoder(_PAPER_FEATURES if settings.main_components else shape.features)
        if settings.start == "neutral":
            self.decoder.start_neutral()
        self.components = _MainComponents(shape.features) if settings.main_components else None
        #: The cells along a side of what the decoder paints; 0 if the code is the weights.
        self.cells = -(-_PAINTED_SIDE // settings.cell) if settings.cell > 1 else 0

    def prepare(self, features: Tensor) -> None:
        if self.components:
            self.components.learn(features)

    def context(self, features: Tensor) -> Tensor:
        return self.components(features) if self.components else features

    def code(self, context: Tensor) -> Tensor:
        if not self.cells:
            return super().code(context)
        return F.adaptive_avg_pool2d(self.decoder(context), self.cells).flatten(1)

    def render(self, code: Tensor, images: Tensor, context: Tensor) -> Tensor:
        if self.cells:
            painted = self.decoder(context)
            change = code.view(-1, 3, self.cells, self.cells) - F.adaptive_avg_pool2d(painted, self.cells)
            return self._add(images, painted + F.interpolate(change, size=painted.shape[-2:]))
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
