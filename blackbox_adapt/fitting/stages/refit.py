"""A refit keeps what the earlier fit found about a prompt, so that it pays only for the new images."""

from dataclasses import dataclass, replace

import torch

from ...adapter import Adapter
from ...adapter.preprocessor import apply_prompt
from ...prompts import NoPrompt
from ...readouts.labels import Labels
from ..candidate import Candidate, TrainingLog
from ..plan import Cost
from ..splits import hold_out
from .base import Allowance, Journal
from .prompt import LearnPrompt, Unchecked


@dataclass(frozen=True)
class UnlessSettled:
    """Runs `stage`, unless this is a refit and the earlier prompt, or the lack of one, still holds."""

    stage: LearnPrompt

    def cost(self, labels: Labels) -> Cost:
        return self.stage.cost(labels)

    def run(self, candidate: Candidate, allowance: Allowance, journal: Journal) -> Candidate:
        earlier = journal.earlier
        if earlier is None or not _still_holds(earlier, candidate):
            return self.stage.run(candidate, allowance, journal)
        manifest, results = earlier.manifest, earlier.manifest.results
        assert results is not None
        if not manifest.prompt_kept:
            return candidate.noting("No prompt was tried, because the earlier fit kept none.")
        old = set(manifest.training_digests)
        known = torch.tensor([digest in old for digest in candidate.training.images.digests()])
        rows = known.nonzero()[:, 0]
        # The new images, and those that the earlier fit held out to report on, did not choose the prompt.
        splits = hold_out(candidate.training.labels.take(rows), manifest.seed)
        splits = replace(splits, report=torch.cat([rows[splits.report], (~known).nonzero()[:, 0]]))
        log = TrainingLog(results.steps, candidate.log.images_per_second, earlier.history)
        kept = candidate.corrected(earlier.correction, splits.report)
        prompt, training = earlier.prompt, kept.training
        kept = replace(kept, prompt=prompt, moves=results.moves, log=log)
        pixels = apply_prompt(prompt, training.images.pixels, prompt.context(training.features))
        try:
            return self.stage.final_pass(kept, pixels, splits, allowance)[0].noting(
                "The earlier prompt was kept."
            )
        except Unchecked as error:
            return candidate.noting(str(error), cut_short=True)


def _still_holds(earlier: Adapter, candidate: Candidate) -> bool:
    results, training = earlier.manifest.results, candidate.training
    if not (results and results.plan["final_pass"]):
        return False
    if isinstance(earlier.prompt, NoPrompt):
        return True
    # Learned weights belong to their classes, to their encoder, which a refit may have trained anew, and to
    # the labels that they were assigned.
    assert candidate.scored is not None
    return (
        earlier.classes == training.images.classes
        and not (earlier.prompt.reads_features and training.encoder.stored)
        and not candidate.scored.assigned
    )
