"""The prompt of `gated`: a correction that all images share, then gradient steps if they have a prospect."""

from __future__ import annotations

from dataclasses import replace

import torch

from ...corrections import Correction
from ...errors import CapReached
from ..candidate import Candidate, Part
from ..splits import Splits
from ..training.search import Search
from ..training.steps import checkpointed_correction
from .base import Allowance, Journal
from .prompt import LEAST_JUDGED, TryPrompt, Unchecked, nearly_perfect


class CorrectAndSteer(TryPrompt):
    def _attempt(self, candidate: Candidate, allowance: Allowance, journal: Journal) -> Candidate:
        assert candidate.scored is not None
        training, splits = candidate.training, self._split(candidate.training)
        correction = checkpointed_correction(journal.folder)
        resuming = correction is not None
        try:
            if correction is None:
                mapper, readout = self.reader.mapper, self.settings.readout
                correction = Search(
                    training, candidate.scored, splits, mapper, allowance, readout, self.seed
                ).run()
            if correction:
                candidate = self._corrected(candidate, correction, splits, allowance)
        except CapReached as error:
            return candidate.noting(f"The search for a prompt did not finish. {error}", cut_short=True)
        except Unchecked as error:
            return candidate.noting(str(error), cut_short=True)
        # The plan holds one pass for this stage. If the correction took it, the steps must pay for another.
        another_pass = allowance.used_in_passes
        if resuming or (allowance.left - another_pass >= LEAST_JUDGED and self._can_steer(candidate)):
            allowance.used, allowance.used_in_passes = allowance.used + another_pass, 0
            return super()._attempt(candidate, allowance, journal)
        if candidate.training.correction:
            return candidate
        return candidate.noting("No prompt was kept: no correction clearly helped.")

    def _corrected(
        self, incumbent: Candidate, correction: Correction, splits: Splits, allowance: Allowance
    ) -> Candidate:
        training = incumbent.training.corrected(correction)
        parts = dict(incumbent.parts)
        if head := training.local_head:
            parts["local"] = Part(head.readout, training.estimate(head, splits.report), prompted=True)
        proposed = replace(incumbent, training=training, parts=parts, moves=correction.describe())
        proposed, rows = self.final_pass(proposed, training.images.pixels, splits, allowance)
        before, after = incumbent.classifier.cross_validated, proposed.classifier.cross_validated
        if before is None or after is None:
            return incumbent
        # The search judged a stand-in for the readout, and the real one must agree.
        chose = ~torch.isin(rows, splits.report)
        judge = proposed.training.judge.on(chose)
        return proposed if judge.loss(after[chose]) < judge.loss(before[rows][chose]) else incumbent

    def _can_steer(self, candidate: Candidate) -> bool:
        """Steps pass on what the local head knows. A readout hears that directly, for nothing."""
        if self.settings.readout or nearly_perfect(candidate):
            return False
        head, own = candidate.training.local_head, candidate.classifier.cross_validated
        if head is None or head.cross_validated is None or own is None:
            return True
        rows = candidate.training.labels.checkable
        return candidate.training.judge.on(rows).prefers(head.cross_validated[rows], own[rows])
