"""The adapter so far, which each stage of a fit takes and improves on."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from torch import Tensor

from ..core.scores import ScoreSpace
from ..corrections import Correction
from ..data import LabelledImages
from ..encoders import Encoder
from ..encoders.cache import cached_features
from ..prompts import Prompt
from ..readouts.familiarity import Familiarity
from ..readouts.labels import Labels
from ..readouts.readout import Readout
from ..readouts.sources import Source, local_sources
from .classifiers import Classifier, combine
from .judge import LIKELY, Estimate, Judge
from .teaching.thresholds import TradeOff


@dataclass(frozen=True)
class TrainingSet:
    """The labelled images, and what the local encoder makes of them."""

    images: LabelledImages
    labels: Labels
    encoder: Encoder
    features: Tensor
    #: What has been done to `images`, and must be done to any other before the encoder or the prompt.
    correction: Correction = field(default_factory=Correction)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Tensor) -> TrainingSet:
        if len(rows) == len(self):
            return self
        images = self.images.take(rows.tolist())
        return replace(self, images=images, labels=self.labels.take(rows), features=self.features[rows])

    def corrected(self, correction: Correction) -> TrainingSet:
        """These images, which must be the originals, after `correction`."""
        if not correction:
            return self
        images = replace(self.images, pixels=correction(self.images.pixels))
        features = cached_features(self.encoder, images.pixels)
        return replace(self, images=images, features=features, correction=correction)

    @property
    def judge(self) -> Judge:
        return Judge(self.labels)

    @cached_property
    def local_sources(self) -> dict[str, Source]:
        return local_sources(self.features, self.encoder.views, self.labels)

    @cached_property
    def local_head(self) -> Classifier | None:
        """The classifier that calls nothing; None without an encoder."""
        if not self.encoder.width or not len(self):
            return None
        return combine(self.local_sources, self.labels, scores=0, features=self.encoder.width)

    def prefers(self, candidate: Classifier, incumbent: Classifier, *, risk: float = LIKELY) -> bool | None:
        """The judge's verdict on every image that can be left out; None if there are too few for one."""
        if candidate.cross_validated is None or incumbent.cross_validated is None:
            return None
        rows = self.labels.checkable
        logits = candidate.cross_validated[rows], incumbent.cross_validated[rows]
        return self.judge.on(rows).prefers(*logits, risk=risk)

    def estimate(self, classifier: Classifier, rows: Tensor | None = None) -> Estimate | None:
        """Its accuracy on `rows`, or else on every image that can be left out."""
        if classifier.cross_validated is None:
            return None
        if rows is None:
            # With one shot only zero-shot has such logits, and it needs no image left out.
            rows = self.labels.checkable | (not self.labels.can_cross_validate)
        return self.judge.on(rows).estimate(classifier.cross_validated[rows])


@dataclass(frozen=True)
class ScoredPass:
    """The provider's scores for the training images under one prompt, and the ways to read them."""

    space: ScoreSpace
    scores: Tensor
    #: The provider's own answer; None where its labels are not the classes.
    zero_shot: Classifier | None
    #: The label mapping that a prompt learns through; None where that is a regression.
    mapping: Classifier | None
    #: What an adapter would use.
    chosen: Classifier
    #: Whether anything but the provider's own answer was fitted, even if that answer was then chosen.
    fitted: bool = False

    @property
    def assigned(self) -> bool:
        """Whether the provider's labels had to be assigned to the classes."""
        return self.mapping is not None and self.mapping is not self.zero_shot


@dataclass(frozen=True)
class Part:
    """A row in the table of what each part earned."""

    readout: Readout
    estimate: Estimate | None
    #: The scores that it reads, and whether they are of prompted images; None for the local head.
    space: ScoreSpace | None = None
    prompted: bool = False


@dataclass(frozen=True)
class Student:
    """The local head that an adapter keeps, how it knows an unfamiliar image, and when it must ask."""

    head: Readout
    familiarity: Familiarity
    #: None if too few images have replies to judge the head by.
    trade_off: TradeOff | None = None


@dataclass(frozen=True)
class TrainingLog:
    """What the attempt to learn a prompt did, whether or not the prompt was kept."""

    steps: int = 0
    images_per_second: float | None = None
    history: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Candidate:
    training: TrainingSet
    prompt: Prompt
    #: None until the provider has been asked.
    scored: ScoredPass | None = None
    #: None for a method that has no readout or no encoder.
    student: Student | None = None
    #: By the names in `PART_NAMES`. "adapter" is what would be saved now.
    parts: dict[str, Part] = field(default_factory=dict)
    #: What the prompt does, in words.
    moves: list[str] = field(default_factory=list)
    #: Whether the provider clearly improves on the local head; None if that cannot be judged.
    provider_adds: bool | None = None
    log: TrainingLog = field(default_factory=TrainingLog)
    notes: list[str] = field(default_factory=list)
    #: Whether a cap ended a pass, so that this is less than the plan would have given.
    cut_short: bool = False

    @classmethod
    def local(cls, training: TrainingSet, prompt: Prompt) -> Candidate:
        """What a fit has before it sends anything."""
        if (head := training.local_head) is None:
            return cls(training, prompt)
        part = Part(head.readout, training.estimate(head))
        return cls(training, prompt, parts={"local": part, "adapter": part})

    @property
    def classifier(self) -> Classifier:
        chosen = self.scored.chosen if self.scored else self.training.local_head
        assert chosen is not None
        return chosen

    def corrected(self, correction: Correction, report: Tensor) -> Candidate:
        """With `correction` before the encoder. `report` gives the rows that had no part in choosing it."""
        training, parts = self.training.corrected(correction), dict(self.parts)
        if correction and (head := training.local_head):
            parts["local"] = Part(head.readout, training.estimate(head, report), prompted=True)
        return replace(self, training=training, parts=parts)

    def noting(self, note: str, **changes: Any) -> Candidate:
        return replace(self, notes=[*self.notes, note], **changes)
