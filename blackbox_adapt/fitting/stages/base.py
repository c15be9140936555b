"""What a stage is, and how it reaches the provider."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

from torch import Tensor

from ...adapter import Adapter
from ...query.layer import Answers, QueryLayer
from ...readouts.labels import Labels
from ..candidate import Candidate, Part, ScoredPass
from ..classifiers import Classifier
from ..judge import CLEAR, Estimate
from ..plan import Cost
from ..run_folder import RunFolder


@dataclass
class Allowance:
    """One stage's share of the budget.

    It counts the images asked about, cached or not, so that a resumed fit takes the same decisions.
    """

    layer: QueryLayer
    #: What the stage may use beyond its passes over the training images, and has used of that.
    images: int
    #: What must stay unspent for the passes that are still to come, with their retries.
    keep: int
    #: What the plan holds back from this stage: later passes, later stages and the reserve.
    set_aside: int
    used: int = 0
    used_in_passes: int = 0

    @property
    def left(self) -> int:
        return self.images - self.used

    def ask(self, pixels: Tensor, *, recurring: bool = True) -> Answers:
        answers = self.layer.answer(pixels, keep=self.keep, recurring=recurring)
        self.used += len(pixels)
        return answers

    def ask_in_pass(self, pixels: Tensor) -> Answers:
        answers = self.layer.answer(pixels)
        self.used_in_passes += len(pixels)
        return answers


@dataclass(frozen=True)
class Journal:
    """Where a long stage keeps its progress, if anywhere, and whom it tells its latest loss."""

    folder: RunFolder | None
    on_loss: Callable[[float], None]
    #: The adapter that this fit replaces, if it is a refit.
    earlier: Adapter | None = None

    def remember(self, name: str, find: Callable[[], Any]) -> Any:
        """The JSON value that `find` gave when this run first asked, for what a replay would find changed."""
        return self.folder.remember(name, find) if self.folder else find()


class Stage(Protocol):
    def cost(self, labels: Labels) -> Cost:
        """What it would send. It sends nothing to find out."""

    def run(self, candidate: Candidate, allowance: Allowance, journal: Journal) -> Candidate:
        """A better candidate, or this one with a note that says why there is none."""


def adopt(candidate: Candidate, scored: ScoredPass, report: Tensor | None = None) -> Candidate:
    """`candidate` reading `scored`, with its table of parts brought up to date.

    For a pass under a prompt, `report` gives the rows that had no part in choosing the prompt.
    """
    training, prompted = candidate.training, report is not None

    def estimate(classifier: Classifier) -> Estimate | None:
        # Labels that were assigned by frequency have seen every training image's class.
        assigned = classifier is scored.mapping and classifier is not scored.zero_shot
        return None if assigned else training.estimate(classifier, report)

    def part(classifier: Classifier) -> Part:
        return Part(classifier.readout, estimate(classifier), scored.space, prompted)

    parts, adapter = dict(candidate.parts), part(scored.chosen)
    if scored.zero_shot:
        parts["prompt" if prompted else "zero_shot"] = part(scored.zero_shot)
    if not prompted and scored.fitted:
        parts["readout"] = adapter
    head = training.local_head
    adds = training.prefers(scored.chosen, head, risk=CLEAR) if head and adapter.estimate else None
    return replace(candidate, scored=scored, parts=parts | {"adapter": adapter}, provider_adds=adds)
