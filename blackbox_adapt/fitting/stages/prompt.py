"""Learning a prompt, and the pass that decides whether it stays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...adapter.preprocessor import apply_prompt
from ...errors import CapReached
from ...methods import scaled
from ...methods.components import make_optimiser, make_prompt
from ...prompts import Prompt, PromptShape
from ...readouts.labels import Labels
from ...settings import Settings
from ..candidate import Candidate, ScoredPass, TrainingLog, TrainingSet
from ..judge import BEYOND_SEARCH
from ..plan import DEFAULT_TRAINING, Cost
from ..randomness import seeded
from ..readers import MappingReader
from ..splits import Splits, all_learn, hold_out
from ..training.objective import FixedObjective, LinearObjective, Objective, OngoingObjective
from ..training.steps import Opening, Training
from ..training.trials import Trials
from .base import Allowance, Journal, adopt

#: With fewer images than this, a fit could not both learn a prompt and check it.
LEAST_JUDGED = 100
#: At this estimated accuracy, no affordable sample could show that a prompt helps.
_NEARLY_PERFECT = 0.98


@dataclass(frozen=True)
class LearnPrompt:
    """Trains a prompt on every training image and keeps it, as the papers do."""

    settings: Settings
    reader: MappingReader
    #: Readies a new prompt, and returns what it is told about each training image.
    brief: Callable[[Any, TrainingSet], Tensor]
    #: What is tried before the first gradient step.
    openings: Sequence[Opening]
    #: Whether the fit is worth having without a prompt.
    optional: bool
    seed: int

    def cost(self, labels: Labels) -> Cost:
        batch = min(scaled(self.settings, allowance=0).batch_size, len(labels))
        least = make_optimiser(self.settings).points * batch
        return Cost("a prompt", passes=1, least=least, wanted=DEFAULT_TRAINING, optional=self.optional)

    def run(self, candidate: Candidate, allowance: Allowance, journal: Journal) -> Candidate:
        training, clean = candidate.training, candidate.scored
        assert clean is not None
        prompt, context = self._new_prompt(candidate, allowance.layer.provider.info.device)
        splits = self._split(training)
        # On a GPU, hashing each image would cost more than scoring it.
        replayable = journal.folder is not None and allowance.layer.provider.info.device == "cpu"

        objective = self._objective(training, clean, clean.scores, splits)
        trials = Trials(training, context, splits, clean, objective, allowance, replayable)
        under_prompt = self.settings.label_choice in ("prompted", "ongoing")
        if under_prompt and clean.assigned and 2 * len(training) <= allowance.left:
            trials.freeze(prompt)
            with suppress(CapReached):
                scores = trials.scores(prompt, torch.arange(len(training)))
                clean = self.reader.reassign(training, clean, scores)
                candidate = adopt(candidate, clean)
                objective = self._objective(training, clean, scores, splits)
                trials = replace(trials, clean=clean, objective=objective)

        progress = Training(prompt, trials, self.settings, self.seed, journal.folder, journal.on_loss).run(
            self.openings
        )
        speed = progress.used / progress.seconds if progress.seconds else candidate.log.images_per_second
        candidate = replace(candidate, log=TrainingLog(progress.step, speed, progress.history))
        if progress.stopped == "cap":
            candidate = candidate.noting(
                "Retries used up the cap before training ended. A higher cap continues this run."
            )
        elif progress.stopped == "converged":
            candidate = candidate.noting("Training stopped early: more images were no longer helping.")
        if isinstance(trials.objective, OngoingObjective):
            clean = self.reader.reassign(training, clean, trials.objective.state["scores"])
        proposed = replace(candidate, prompt=prompt, scored=clean, moves=[*candidate.moves, *progress.moves])
        pixels = apply_prompt(prompt, training.images.pixels, context)
        result = self._conclude(candidate, proposed, pixels, splits, allowance)
        prompt.cpu()
        return result

    def _objective(
        self, training: TrainingSet, clean: ScoredPass, latest: Tensor, splits: Splits
    ) -> Objective:
        """`latest` are the training images' latest scores."""
        if clean.mapping is None:
            return LinearObjective(latest, training.labels, splits.learn)
        if clean.assigned and self.settings.label_choice == "ongoing":
            (name,) = clean.mapping.sources
            return OngoingObjective(latest, partial(self.reader.mapper.assign, name, labels=training.labels))
        return FixedObjective(clean.mapping.readout)

    def _split(self, training: TrainingSet) -> Splits:
        return all_learn(training.labels)

    def _conclude(
        self, incumbent: Candidate, proposed: Candidate, pixels: Tensor, splits: Splits, allowance: Allowance
    ) -> Candidate:
        try:
            return self.final_pass(proposed, pixels, splits, allowance)[0]
        except Unchecked as error:
            clean = proposed.scored
            assert clean is not None
            # A label mapping holds under any prompt; a regression on the clean scores does not.
            kept = adopt(proposed, clean, splits.report) if clean.chosen is clean.mapping else incumbent
            return kept.noting(str(error), cut_short=True)

    def final_pass(
        self, proposed: Candidate, pixels: Tensor, splits: Splits, allowance: Allowance
    ) -> tuple[Candidate, Tensor]:
        """`proposed` with a readout for its prompt, and the rows that the provider answered under it."""
        try:
            replies, positions, refused = allowance.ask_in_pass(pixels)
        except CapReached as error:
            raise Unchecked(error) from None
        rows = torch.tensor(positions, dtype=torch.long)
        training = proposed.training.take(rows)
        if not training.labels.shots.all():
            raise Unchecked(f"The provider refused a whole class under it: {next(iter(refused.values()))}")
        scored = self.reader.read(training, replies, proposed.scored)
        return adopt(replace(proposed, training=training), scored, torch.isin(rows, splits.report)), rows

    def _new_prompt(self, candidate: Candidate, device: str) -> tuple[Prompt, Tensor]:
        """The untrained prompt, and what it is told about each training image."""
        training = candidate.training
        shape = PromptShape(training.images.pixels.shape[1], training.labels.classes, training.encoder.width)
        with seeded(self.seed):
            prompt = make_prompt(self.settings, shape)
        context = self.brief(prompt, training)
        return prompt.to(device), context


class TryPrompt(LearnPrompt):
    """Holds images out, stops early, and keeps the prompt only if the judge approves."""

    def cost(self, labels: Labels) -> Cost:
        if not labels.enough:
            return Cost("a prompt")
        return replace(super().cost(labels), least=LEAST_JUDGED)

    def run(self, candidate: Candidate, allowance: Allowance, journal: Journal) -> Candidate:
        if nearly_perfect(candidate):
            return candidate.noting(
                "No prompt was learned: without one, nearly every training image is already right."
            )
        return self._attempt(candidate, allowance, journal) if candidate.training.labels.enough else candidate

    def _attempt(self, candidate: Candidate, allowance: Allowance, journal: Journal) -> Candidate:
        return super().run(candidate, allowance, journal)

    def _split(self, training: TrainingSet) -> Splits:
        return hold_out(training.labels, self.seed)

    def _conclude(
        self, incumbent: Candidate, proposed: Candidate, pixels: Tensor, splits: Splits, allowance: Allowance
    ) -> Candidate:
        dropped = "Training did not improve on the correction" if incumbent.moves else "No prompt was kept"
        if torch.equal(pixels, prompted_pixels(incumbent)):
            return incumbent.noting(f"{dropped}: nothing that was tried helped.")
        try:
            proposed, rows = self.final_pass(proposed, pixels, splits, allowance)
        except Unchecked as error:
            return incumbent.noting(str(error), cut_short=True)
        before, after = incumbent.classifier.cross_validated, proposed.classifier.cross_validated
        if before is None or after is None:
            return incumbent.noting(f"{dropped}: the provider refused too many images under it.")
        before, judge = before[rows], proposed.training.judge
        checks, chose = torch.isin(rows, splits.check), ~torch.isin(rows, splits.report)
        # The checking images alone are too few to be sure by, and the others have seen every candidate.
        if judge.on(checks).prefers(after[checks], before[checks]) and judge.on(chose).prefers(
            after[chose], before[chose], risk=BEYOND_SEARCH
        ):
            return proposed
        return incumbent.noting(
            f"{dropped}: training did not clearly help, with {len(splits.check)} images held out."
        )


def prompted_pixels(candidate: Candidate) -> Tensor:
    prompt, training = candidate.prompt, candidate.training
    return apply_prompt(prompt, training.images.pixels, prompt.context(training.features))


def nearly_perfect(candidate: Candidate) -> bool:
    estimate = candidate.parts["adapter"].estimate
    return estimate is not None and estimate.accuracy >= _NEARLY_PERFECT


class Unchecked(Exception):
    def __init__(self, cause: object) -> None:
        super().__init__(f"The prompt could not be checked. {cause}")
