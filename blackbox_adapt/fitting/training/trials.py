"""Trying prompts on the training images, within a stage's allowance."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ...adapter.preprocessor import apply_prompt
from ...prompts import Prompt
from ..candidate import ScoredPass, TrainingSet
from ..splits import Splits
from ..stages.base import Allowance
from .objective import Objective


@dataclass(frozen=True)
class Trials:
    training: TrainingSet
    #: What the prompt is told about each image.
    context: Tensor
    splits: Splits
    #: The pass without a prompt.
    clean: ScoredPass
    objective: Objective
    allowance: Allowance
    #: Whether perturbed images are cached too, so that a resumed run is not charged for them twice.
    replayable: bool

    def freeze(self, prompt: Prompt) -> None:
        """Ready a prompt that is being trained for use on single images."""
        prompt.freeze(self.context.to(next(prompt.parameters()).device))
        prompt.eval()

    def scores(self, prompt: Prompt, rows: Tensor) -> Tensor:
        """Log scores, on the CPU, of the training images `rows` under `prompt`."""
        pixels = apply_prompt(prompt, self.training.images.pixels[rows], self.context[rows])
        return self._ask(pixels, recurring=True)

    def perturbed_scores(self, pixels: Tensor) -> Tensor:
        """Log scores, on their device, of images that only a replay would send again."""
        return self._ask(pixels, recurring=self.replayable).to(pixels.device)

    @torch.no_grad()
    def _ask(self, pixels: Tensor, *, recurring: bool) -> Tensor:
        space = self.clean.space
        replies, rows, refused = self.allowance.ask(pixels, recurring=recurring)
        if not refused:
            return space(replies)
        # A filter may refuse a darkened or inverted image. That reads as an answer that says nothing.
        scores = torch.zeros(len(pixels), len(space.labels))
        scores[rows] = space(replies).cpu()
        return scores
