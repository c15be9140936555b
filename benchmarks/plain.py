"""A model and a training loop with nothing in between: no 8-bit rounding, query layer or cache."""

from dataclasses import dataclass
from typing import Any

import torch
from bbadapt_providers.local_clip import ClipOptions
from bbadapt_providers.local_clip_model import ClipModel
from torch import Tensor, nn
from torch.nn.functional import normalize

from blackbox_adapt.core.pixels import to_float
from blackbox_adapt.core.pretrained import Checkpoint, best_device, half_precision
from blackbox_adapt.data import LabelledImages
from blackbox_adapt.encoders import EncoderSpec, load_encoder
from blackbox_adapt.fitting.randomness import generator, seeded
from blackbox_adapt.fitting.training.augment import crop_and_flip
from blackbox_adapt.fitting.training.losses import LOSSES
from blackbox_adapt.methods.components import make_optimiser, make_prompt
from blackbox_adapt.prompts import PromptShape
from blackbox_adapt.readouts.mappings import assign_labels
from blackbox_adapt.settings import Settings

_TEST_BATCH = 32


class PlainClip(nn.Module):
    """Float images -> logits for `texts`, by transformers' own float32 forward pass."""

    texts: Tensor

    def __init__(self, name: str, texts: list[str]) -> None:
        from transformers import AutoModel

        super().__init__()
        self.register_buffer(
            "texts", ClipModel(ClipOptions(model=name, precision="float32")).texts.embed(texts)
        )
        checkpoint = Checkpoint.find(name)
        self.model = checkpoint.load_model(AutoModel)
        self.model_input = checkpoint.model_input()
        for part, _ in list(self.model.named_children()):
            if part.startswith("text"):
                delattr(self.model, part)
        self.to(best_device())

    def forward(self, images: Tensor) -> Tensor:
        embedded = self.model.get_image_features(pixel_values=self.model_input(images)).pooler_output
        return self.model.logit_scale.exp() * normalize(embedded) @ self.texts.T


class PlainClassifier(nn.Module):
    """Float images -> class logits, through the labels of an ImageNet model that `assign` gave each class."""

    def __init__(self, name: str) -> None:
        from transformers import AutoModelForImageClassification

        super().__init__()
        checkpoint = Checkpoint.find(name)
        self.model = checkpoint.load_model(AutoModelForImageClassification)
        self.model_input, self.mapping = checkpoint.model_input(), nn.Identity()
        self.to(best_device(), memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        logits = self.model(pixel_values=self.model_input(images)).logits.float()
        with torch.autocast(logits.device.type, enabled=False):
            return self.mapping(logits)

    def assign(self, loop: "PlainLoop") -> None:
        """By frequency under the loop's prompt, as `bar` does."""
        self.mapping, train = nn.Identity(), loop.train
        per_class = loop.settings.labels_per_class
        mapping = assign_labels(loop.logits(train), train.targets, len(train.classes), per_class, seed=None)
        self.mapping = mapping.to(best_device())


def autocast() -> Any:
    """Half precision where the hardware has it."""
    device = best_device()
    return torch.autocast(device.type, half_precision(device), half_precision(device) != torch.float32)


@dataclass
class PlainLoop:
    """Trains one of the papers' prompts as their authors' code does, or with true gradients."""

    model: PlainClip | PlainClassifier
    train: LabelledImages
    settings: Settings
    seed: int = 0

    def __post_init__(self) -> None:
        self.device = best_device()
        with seeded(self.seed):
            self.encoder = load_encoder(EncoderSpec(self.settings.encoder, "summary"))
            self.encoder.learn(self.train.pixels)
            shape = PromptShape(self.train.pixels.shape[1], len(self.train.classes), self.encoder.width)
            self.prompt = make_prompt(self.settings, shape).train().to(self.device)
        self.encoder.to(self.device)
        self.optimiser = make_optimiser(self.settings)
        self.batch_size = min(self.settings.batch_size, len(self.train))
        self._adam = torch.optim.Adam(self.prompt.parameters())

    @property
    def step_images(self) -> int:
        return self.optimiser.points * self.batch_size

    def estimated_step(self, number: int, steps: int) -> None:
        """The encoder and the model run anew for every perturbation."""
        images, targets, random = self._batch(number)
        code = self.prompt.code(images[:, :0])
        with torch.no_grad():
            points = self.optimiser.ask(code.detach(), number, random)
            losses = torch.stack([self._loss(point, images, targets) for point in points])
        code.backward(self.optimiser.tell(losses[:, None]))
        self.optimiser.update(list(self.prompt.parameters()), number, steps)

    def gradient_step(self, number: int, steps: int, step_size: float = 0.1) -> None:
        """Adam on the true gradient, with a step size that falls to zero."""
        images, targets, _ = self._batch(number)
        self._adam.param_groups[0]["lr"] = step_size * (1 - number / steps)
        self._adam.zero_grad()
        self._loss(self.prompt.code(images[:, :0]), images, targets).backward()
        self._adam.step()

    @torch.no_grad()
    def logits(self, images: LabelledImages) -> Tensor:
        self.prompt.freeze(self.encoder.extract(self.train.pixels).to(self.device))
        code = self.prompt.code(torch.zeros(0))
        logits = [
            self._logits(code, to_float(part.to(self.device))) for part in images.pixels.split(_TEST_BATCH)
        ]
        return torch.cat(logits).cpu()

    def _batch(self, number: int) -> tuple[Tensor, Tensor, torch.Generator]:
        random = generator(self.seed, "step", number, device=self.device)
        rows = torch.randperm(len(self.train), generator=generator(self.seed, number))[: self.batch_size]
        images = to_float(self.train.pixels[rows].to(self.device))
        if self.settings.augment:
            images = crop_and_flip(images, random)
        return images, self.train.targets[rows].to(self.device), random

    def _logits(self, code: Tensor, images: Tensor) -> Tensor:
        return self.model(self.prompt.render(code, images, self.encoder(images)).clamp(0, 1)).float()

    def _loss(self, code: Tensor, images: Tensor, targets: Tensor) -> Tensor:
        return LOSSES[self.settings.loss](self._logits(code, images), targets).mean()
