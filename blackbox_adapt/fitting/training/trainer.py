"""One training step, the same for every prompt, optimiser, loss and mapping."""

from __future__ import annotations

import logging
from functools import partial

import torch
from torch import Tensor

from ...core.pixels import to_float, to_pixels
from ...core.pretrained import within_memory
from ...errors import UsageError
from ...optim import Optimiser
from ...prompts import Prompt
from ...settings import Settings
from ..randomness import generator
from .augment import crop_and_flip
from .losses import LOSSES
from .rounding import Visibility
from .trials import Trials

#: No image is drawn less than 1/150 as often as another.
_DRAW_WEIGHTS = (0.02, 3.0)


class Trainer:
    def __init__(
        self, prompt: Prompt, optimiser: Optimiser, trials: Trials, settings: Settings, seed: int
    ) -> None:
        self._prompt, self._optimiser, self._trials = prompt, optimiser, trials
        self._objective, self._settings, self._seed = trials.objective, settings, seed
        training, rows = trials.training, trials.splits.learn
        self._device = device = next(prompt.parameters()).device
        self._rows = rows.to(device)
        self._pixels, self._targets, self._context = (
            tensor[rows].to(device)
            for tensor in (training.images.pixels, training.labels.targets, trials.context)
        )
        # A rare class is drawn as often as a common one.
        weights = training.labels.take(rows).weights
        self._balance = (weights / weights.max()).to(device)
        self._batch_size = min(settings.batch_size, len(rows))
        #: What must survive a checkpoint.
        self.state = {"draw_weights": torch.ones(len(rows), device=device)}

    @property
    def step_images(self) -> int:
        return self._optimiser.points * self._batch_size

    @torch.no_grad()
    def step(self, number: int, steps: int) -> Tensor:
        """Take step `number` of `steps`, and return its mean loss without waiting for the device."""
        (batch, code, pixels), self._batch_size = within_memory(
            partial(self._perturb, number), self._batch_size
        )
        points = self._optimiser.points
        scores = self._trials.perturbed_scores(pixels)

        rows, targets = self._rows[batch], self._targets[batch]
        logits = self._objective.logits(scores, rows.repeat(points)) / self._settings.temperature
        losses = LOSSES[self._settings.loss](logits, targets.repeat(points)).view(points, -1)
        gradient = self._optimiser.tell(losses.view(points, len(code), -1).mean(2))
        code.backward(gradient / len(code))
        self._optimiser.update(list(self._prompt.parameters()), number, steps)

        self._objective.observe(rows, scores[: len(rows)])
        if self._settings.hard_examples:
            # A NaN score is only reported after the step, and must not break the draws before that.
            self.state["draw_weights"][batch] = losses.mean(0).nan_to_num().clamp(*_DRAW_WEIGHTS)
        return losses.mean()

    def _perturb(self, number: int, batch_size: int) -> tuple[Tensor, Tensor, Tensor]:
        """A batch's rows, its code, and its images at each point that the optimiser asks about."""
        random = generator(self._seed, "step", number, device=self._device)
        batch = torch.multinomial(self.state["draw_weights"] * self._balance, batch_size, generator=random)
        images, context = to_float(self._pixels[batch]), self._context[batch]
        if self._settings.augment:
            images = crop_and_flip(images, random)
            if self._prompt.reads_features:
                context = self._prompt.context(self._trials.training.encoder.extract(to_pixels(images)))
        self._prompt.train()
        with torch.enable_grad():
            code = self._prompt.code(context)
        points = self._optimiser.ask(code.detach(), number, random)
        if number == 0:
            self._check_visible(points, images, context)
        pixels = torch.cat([to_pixels(self._prompt.render(point, images, context)) for point in points])
        return batch, code, pixels

    def _check_visible(self, points: Tensor, images: Tensor, context: Tensor) -> None:
        visibility = Visibility.of(self._prompt, points, images, context)
        if not visibility.survives:
            raise UsageError(visibility.problem)
        if visibility.problem:
            logging.getLogger("blackbox_adapt").warning("%s", visibility.problem)
