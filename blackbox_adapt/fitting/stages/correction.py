"""The prompt of `gated`: a correction that all images share, then gradient steps if they have a prospect."""

from __future__ import annotations

import copy
from dataclasses import replace

import torch
from torch import Tensor

from ...corrections import Correction
from ...errors import CapReached
from ...prompts import GatedPrompt, Prompt, PromptShape
from ..candidate import Candidate
from ..splits import Splits
from ..training.search import Search
from ..training.steps import checkpointed_corrections
from .base import Allowance, Journal
from .prompt import LEAST_JUDGED, TryPrompt, Unchecked, nearly_perfect, prompted_pixels


class CorrectAndSteer(TryPrompt):
    def _attempt(self, candidate: Candidate, allowance: Allowance, journal: Journal) -> Candidate:
        assert candidate.scored is not None
        training, splits = candidate.training, self._split(candidate.training)
        resumed = checkpointed_corrections(journal.folder)
        search = Search(
            training,
            candidate.scored,
            splits,
            self.reader.mapper,
            allowance,
            self.settings.readout,
            self.seed,
        )
        try:
            shared, view = resumed or search.run()
            if shared or view:
                candidate = self._corrected(candidate, shared, view, splits, allowance)
        except CapReached as error:
            return candidate.noting(f"The search for a prompt did not finish. {error}", cut_short=True)
        except Unchecked as error:
            return candidate.noting(str(error), cut_short=True)
        # The plan holds one pass for this stage. If the correction took it, the steps must pay for another.
        another_pass = allowance.used_in_passes
        if resumed or (allowance.left - another_pass >= LEAST_JUDGED and self._can_steer(candidate)):
            allowance.used, allowance.used_in_passes = allowance.used + another_pass, 0
            return super()._attempt(candidate, allowance, journal)
        if candidate.moves:
            return candidate
        return candidate.noting("No prompt was kept: no correction clearly helped.")

    def _corrected(
        self, incumbent: Candidate, shared: Correction, view: Correction, splits: Splits, allowance: Allowance
    ) -> Candidate:
        proposed = replace(
            incumbent.corrected(shared, splits.report), moves=shared.describe() + view.describe()
        )
        if view:
            # No gate yet, so that the adapter does not run the encoder for nothing.
            prompt = GatedPrompt(self.settings, PromptShape(proposed.training.images.pixels.shape[1], 0, 0))
            prompt.view = view
            proposed = replace(proposed, prompt=prompt)
        proposed, rows = self.final_pass(proposed, prompted_pixels(proposed), splits, allowance)
        before, after = incumbent.classifier.cross_validated, proposed.classifier.cross_validated
        if before is None or after is None:
            return incumbent
        # The search judged a stand-in for the readout, and the real one must agree.
        chose = ~torch.isin(rows, splits.report)
        judge = proposed.training.judge.on(chose)
        return proposed if judge.loss(after[chose]) < judge.loss(before[rows][chose]) else incumbent

    def _new_prompt(self, candidate: Candidate, device: str) -> tuple[Prompt, Tensor]:
        prompt, context = super()._new_prompt(candidate, device)
        if isinstance(candidate.prompt, GatedPrompt):
            prompt.view = copy.deepcopy(candidate.prompt.view).to(device)
        return prompt, context

    def _can_steer(self, candidate: Candidate) -> bool:
        """Steps pass on what the local head knows. A readout hears that directly, for nothing."""
        if self.settings.readout or nearly_perfect(candidate):
            return False
        head = candidate.training.local_head
        return head is None or candidate.training.prefers(head, candidate.classifier) is not False
