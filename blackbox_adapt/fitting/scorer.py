"""Scores for prompted training images, within the plan's allowance."""

import torch
from torch import Tensor

from ..adapter.preprocessor import apply_prompt
from ..core.scores import ScoreSpace
from ..prompts import Prompt
from ..query.layer import QueryLayer
from .examples import Examples


class Scorer:
    """Counts the images asked about, cached or not, so that a replay takes the same decisions.

    If `replayable`, perturbed images are cached too, so that a resumed run is not charged for them twice.
    """

    def __init__(
        self,
        layer: QueryLayer,
        space: ScoreSpace,
        examples: Examples,
        *,
        allowance: int,
        keep: int,
        replayable: bool,
    ) -> None:
        self._layer, self._space, self._examples = layer, space, examples
        self._keep, self._replayable = keep, replayable
        self.allowance = allowance
        self.used = 0

    @property
    def left(self) -> int:
        return self.allowance - self.used

    def prompted(self, prompt: Prompt, rows: Tensor) -> Tensor:
        """Log scores, on the CPU, of the training images `rows` under `prompt`."""
        pixels = apply_prompt(prompt, self._examples.pixels[rows], self._examples.context[rows])
        return self._ask(pixels, recurring=True)

    def perturbed(self, pixels: Tensor) -> Tensor:
        """Log scores, on their device, of images that only a replay would send again."""
        return self._ask(pixels, recurring=self._replayable).to(pixels.device)

    @torch.no_grad()
    def _ask(self, pixels: Tensor, *, recurring: bool) -> Tensor:
        replies, rows, refused = self._layer.answer(pixels, keep=self._keep, recurring=recurring)
        self.used += len(pixels)
        if not refused:
            return self._space(replies)
        # A filter may refuse a darkened or inverted image. That reads as an answer that says nothing.
        scores = torch.zeros(len(pixels), len(self._space.labels))
        scores[rows] = self._space(replies).cpu()
        return scores
