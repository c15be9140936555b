"""How scores become class logits while a prompt is being learned."""

from __future__ import annotations

import copy
from collections.abc import Callable

from torch import Tensor

from ...readouts.labels import Labels
from ...readouts.readout import Readout
from ...readouts.ridge import Ridge


class FixedObjective:
    """A label mapping that stays as it is."""

    def __init__(self, mapping: Readout) -> None:
        self._mapping = copy.deepcopy(mapping)
        # The calibration belongs to the clean images; a loss must not be flat where they were guessed at.
        self._mapping.scale.fill_(1.0)
        #: What must survive a checkpoint.
        self.state: dict[str, Tensor] = {}

    def logits(self, scores: Tensor, rows: Tensor | None = None) -> Tensor:
        """`rows` says which training images the scores belong to; None for held-out ones."""
        return self._mapping.to(scores.device)(scores)

    def observe(self, rows: Tensor, scores: Tensor) -> None:
        """Take note of replies that have been paid for."""

    def refit(self) -> None:
        """Catch up with what was observed."""


class OngoingObjective(FixedObjective):
    """Labels that `assign` gives to the classes anew, from each training image's latest scores."""

    def __init__(self, scores: Tensor, assign: Callable[[Tensor], Readout]) -> None:
        super().__init__(assign(scores))
        self._assign, self.state = assign, {"scores": scores.clone()}

    def observe(self, rows: Tensor, scores: Tensor) -> None:
        self.state["scores"][rows.cpu()] = scores.cpu()

    def refit(self) -> None:
        self._mapping = self._assign(self.state["scores"])


class LinearObjective:
    """A ridge regression on each learning image's latest scores. No image is judged by its own."""

    def __init__(self, scores: Tensor, labels: Labels, learn: Tensor) -> None:
        self._labels, self._learn = labels.take(learn), learn
        self._place = learn.new_zeros(len(labels))
        self._place[learn] = learn.new_tensor(range(len(learn)))
        self.state = {"scores": scores.clone()}
        self.refit()

    def logits(self, scores: Tensor, rows: Tensor | None = None) -> Tensor:
        inputs = scores.cpu()
        logits = self._ridge(inputs) if rows is None else self._ridge.without(self._place[rows.cpu()], inputs)
        return logits.to(scores.device)

    def observe(self, rows: Tensor, scores: Tensor) -> None:
        self.state["scores"][rows.cpu()] = scores.cpu()

    def refit(self) -> None:
        self._ridge = Ridge(self.state["scores"][self._learn], self._labels)


Objective = FixedObjective | LinearObjective
