"""Scores for prompted training images, within the plan's allowance."""

import torch
from torch import Tensor

from ..preprocessor import apply_prompt
from ..prompts import Prompt
from ..query.layer import QueryLayer
from ..scores import ScoreSpace
from .examples import Examples


class Scorer:
    """Counts the images asked about, cached or not, so that a replay takes the same decisions."""

    def __init__(
        self, layer: QueryLayer, space: ScoreSpace, examples: Examples, *, allowance: int, keep: int
    ):
        self._layer, self._space, self._examples, self._keep = layer, space, examples, keep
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
        """Log scores, on their device, of images that will not be seen again."""
        return self._ask(pixels, recurring=False).to(pixels.device)

    @torch.no_grad()
    def _ask(self, pixels: Tensor, *, recurring: bool) -> Tensor:
        scores = self._space(self._layer.ask(pixels, keep=self._keep, recurring=recurring))
        self.used += len(pixels)
        return scores
