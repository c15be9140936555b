"""Paying the provider to compare corrections, on as few images as will tell them apart."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from ...core.scores import Replies, join
from ...corrections import Correction
from ...proposals.guesses import combined
from ...readouts.labels import rank_in_class
from ...readouts.ridge import Ridge
from ..candidate import ScoredPass, TrainingSet
from ..judge import EVEN, LIKELY, Judge
from ..randomness import generator
from ..readers import LabelMapper
from ..splits import spread
from ..stages.base import Allowance

#: For each heat: the images, the runners that go on, and the evidence against the incumbent that they need.
_HEATS = ((10, 5, EVEN), (24, 3, LIKELY))
#: The images of the final, which judges the whole adapter.
_FINAL = 48
#: Labels that are not the classes are read by a regression, which needs this many images of each class.
_SHOTS_TO_REGRESS = 4


class Race:
    """Every correction is tried on the same images in the same order, and on none of them twice."""

    def __init__(
        self,
        training: TrainingSet,
        clean: ScoredPass,
        rows: Tensor,
        mapper: LabelMapper,
        allowance: Allowance,
        seed: int,
    ) -> None:
        self._training, self._clean, self._mapper, self._allowance = training, clean, mapper, allowance
        self._together = 1 if clean.zero_shot else _SHOTS_TO_REGRESS
        #: The images that it may use, in the order in which it does.
        self.rows = self._running_order(rows, generator(seed, "race"))[:_FINAL]
        #: No heat starts that would take the allowance's use past this.
        self.limit = allowance.images
        self._asked: dict[Correction, set[int]] = defaultdict(set)
        self._answers: dict[Correction, list[tuple[Tensor, Replies]]] = defaultdict(list)

    def favourite(self, runners: Sequence[Correction]) -> Correction | None:
        """The first of `runners`, unless the provider prefers a later one."""
        rows = self.rows[: _HEATS[-1][0]]
        best = None
        for runner in self._affordable(runners, rows):
            if best is None or self.beats(runner, best, rows, LIKELY):
                best = runner
        return best

    def finalists(
        self, runners: Sequence[Correction], incumbent: Correction, seeded: Correction | None
    ) -> list[Correction]:
        """The runner that does most for the provider, or all that help it together if that does more.

        The runner that is `seeded` has the local head's support, so it need only stay ahead.
        """
        for images, places, risk in _HEATS:
            rows = self.rows[: max(images, _SHOTS_TO_REGRESS * self._together)]
            field = self._affordable([incumbent, *runners], rows)[1:]
            judge = self._judge(rows)
            ahead = [
                each for each in field if self.beats(each, incumbent, rows, EVEN if each is seeded else risk)
            ]
            # By evidence and not by the mean, since a drastic change often has a lucky start.
            ahead.sort(key=lambda each: -judge.clarity(self.logits(each, rows), self.logits(incumbent, rows)))
            runners = [each for place, each in enumerate(ahead) if place < places or each is seeded]
        finalists = [each for place, each in enumerate(runners) if place == 0 or each is seeded]
        union = combined(incumbent, runners)
        worth_trying = len(union.steps) > len(incumbent.steps) + 1 and self._affordable([union], rows)
        if worth_trying and self.beats(union, runners[0], rows, LIKELY):
            return [union, *finalists[1:]]
        return finalists

    def beats(self, runner: Correction, incumbent: Correction, rows: Tensor, risk: float) -> bool:
        after, before = self.logits(runner, rows), self.logits(incumbent, rows)
        return self._judge(rows).finds_clearer(after, before, risk=risk)

    def logits(self, correction: Correction, rows: Tensor) -> Tensor:
        """What the provider alone makes of the training images `rows` under `correction`."""
        zero_shot = self._clean.zero_shot
        scores = self._scores(correction, rows) if correction else self._clean.scores[rows]
        if zero_shot:
            return zero_shot.readout(scores)
        logits = Ridge(scores, self._training.labels.take(rows)).cross_validated
        # So few images say little about its temperature, which would otherwise decide the margin.
        return logits / (logits.std() + 1e-6)

    def readable(self, rows: Tensor) -> Tensor:
        """Those of `rows` that `logits` can read: a regression knows only the classes in the race."""
        targets = self._training.labels.targets
        return rows if self._clean.zero_shot else rows[torch.isin(targets[rows], targets[self.rows])]

    def price(self, correction: Correction, rows: Tensor) -> int:
        return len(set(rows.tolist()) - self._asked[correction]) if correction else 0

    def _scores(self, correction: Correction, rows: Tensor) -> Tensor:
        asked, answers = self._asked[correction], self._answers[correction]
        if new := [row for row in rows.tolist() if row not in asked]:
            replies, positions, _ = self._allowance.ask(correction(self._training.images.pixels[new]))
            asked.update(new)
            if positions:
                answers.append((torch.tensor(new)[positions], replies))
        if not answers:
            return torch.zeros_like(self._clean.scores[rows])
        answered, replies = torch.cat([each for each, _ in answers]), join([each for _, each in answers])
        # A provider with its own labels may name things in corrected images that it never saw before.
        space = self._clean.space if self._clean.zero_shot else self._mapper.space(replies)
        # A filter may refuse a darkened or inverted image. That reads as an answer that says nothing.
        scores = torch.zeros(len(self._training), len(space.labels))
        scores[answered] = space(replies).cpu()
        return scores[rows]

    def _affordable(self, runners: Sequence[Correction], rows: Tensor) -> Sequence[Correction]:
        totals = torch.tensor([self.price(runner, rows) for runner in runners]).cumsum(0)
        return runners[: int((totals <= self.limit - self._allowance.used).sum())]

    def _judge(self, rows: Tensor) -> Judge:
        return self._training.judge.on(rows)

    def _running_order(self, rows: Tensor, random: torch.Generator) -> Tensor:
        """`rows` so that any first few can be judged."""
        labels = self._training.labels
        rows = spread(rows, labels.targets, random)
        lap = rank_in_class(labels.targets[rows]) // self._together
        classes = torch.randperm(labels.classes, generator=random)
        return rows[(lap * labels.classes + classes[labels.targets[rows]]).argsort(stable=True)]
