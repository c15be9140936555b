"""From one pass over the training images to a classifier: by a label mapping, or by the full readout."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from ..core.scores import Replies, ScoreSpace
from ..errors import UsageError
from ..provider import ProviderInfo
from ..readouts.labels import Labels
from ..readouts.mappings import assign_labels, by_name, find_class_columns, loose, require_labels
from ..readouts.readout import Readout
from ..readouts.sources import Source, score_sources
from ..settings import MappingName
from .candidate import ScoredPass, TrainingSet
from .classifiers import Classifier, calibrated, combine
from .judge import CLEAR

_NOT_THE_CLASSES = (
    "--prompt-only, --method caption and a fit without --data need a provider whose labels are the classes, "
    "and this one's are not. Fit the default method to labelled images, or name the classes as it does."
)


@dataclass(frozen=True)
class LabelMapper:
    """Relates a provider's labels to the classes."""

    info: ProviderInfo
    classes: list[str]
    #: One description a class.
    texts: list[str]
    #: The mapping where the labels are the classes, and where they are not. None refuses such labels.
    named: MappingName
    unnamed: MappingName | None
    labels_per_class: int
    #: Assigns labels at random; None assigns them by frequency.
    seed: int | None

    def check(self) -> None:
        """For labels that are known in advance: raise what reading would, before a pass is paid for."""
        if (labels := self.info.labels) is not None and self.name(self._find(labels)) != "linear":
            require_labels(len(labels), len(self.classes))

    def name(self, class_columns: Tensor | None) -> MappingName:
        if class_columns is not None:
            return self.named
        if self.unnamed is None:
            raise UsageError(_NOT_THE_CLASSES)
        return self.unnamed

    def space(self, replies: Replies) -> ScoreSpace:
        """An open vocabulary that seems to be the classes also gets those that no reply has named yet."""
        space = ScoreSpace.of(replies, self.info)
        if self.info.labels is None and isinstance(replies, list):
            seen = {loose(label) for label in space.labels}
            missing = [name for name in self.classes if loose(name) not in seen]
            named = len(self.classes) - len(missing)
            if missing and (named == len(seen) or named > len(missing)):
                return replace(space, labels=space.labels + missing, truncated=True)
        return space

    def class_columns(self, space: ScoreSpace, replies: Replies) -> Tensor | None:
        # Unnamed columns are numbered, and the first ten of a thousand are not the digits.
        numbered = self.info.labels is None and isinstance(replies, Tensor)
        return None if numbered and len(space.labels) != len(self.classes) else self._find(space.labels)

    def assign(self, name: str, scores: Tensor, labels: Labels) -> Readout:
        per_class = self.labels_per_class if name == "multi-label" else 1
        return assign_labels(scores, labels.targets, labels.classes, per_class, seed=self.seed)

    def _find(self, labels: Sequence[str]) -> Tensor | None:
        return find_class_columns(labels, self.texts, self.classes)


@dataclass(frozen=True)
class MappingReader:
    """Reads the provider's scores alone, as the papers' methods do."""

    mapper: LabelMapper
    #: Whether the provider's own answer is used if the judge prefers it to what was fitted.
    falls_back: bool

    def read(self, training: TrainingSet, replies: Replies, earlier: ScoredPass | None = None) -> ScoredPass:
        """Labels that were assigned in an `earlier` pass stay, as the prompt was learned for them."""
        labels, kept = training.labels, earlier and earlier.mapping
        space = earlier.space if earlier and kept else self.mapper.space(replies)
        scores, columns = space(replies), self.mapper.class_columns(space, replies)
        name, zero_shot = self.mapper.name(columns), None
        if columns is not None:
            zero_shot = calibrated(by_name(columns, len(space.labels)), scores, labels, "zero-shot")
        if name == "linear":
            mapping = None
        elif name == "one-to-one" and zero_shot:
            mapping = zero_shot
        else:
            assigned = kept.readout if kept else self.mapper.assign(name, scores, labels)
            mapping = calibrated(assigned, scores, labels, name)
        chosen = self._classifier(training, space, scores, columns, mapping)
        fitted = chosen is not zero_shot
        if self.falls_back and zero_shot and training.prefers(zero_shot, chosen):
            chosen = zero_shot
        return ScoredPass(space, scores, zero_shot, mapping, chosen, fitted)

    def reassign(self, training: TrainingSet, scored: ScoredPass, prompted_scores: Tensor) -> ScoredPass:
        """`scored` with the labels that the training images get most under a prompt."""
        assert scored.mapping is not None
        (name,), labels = scored.mapping.sources, training.labels
        mapping = calibrated(self.mapper.assign(name, prompted_scores, labels), scored.scores, labels, name)
        chosen = mapping if scored.chosen is scored.mapping else scored.chosen
        return replace(scored, mapping=mapping, chosen=chosen)

    def _classifier(
        self,
        training: TrainingSet,
        space: ScoreSpace,
        scores: Tensor,
        class_columns: Tensor | None,
        mapping: Classifier | None,
    ) -> Classifier:
        if mapping:
            return mapping
        sources = score_sources(scores, None, training.labels, truncated=space.truncated)
        return combine(sources, training.labels, scores=len(space.labels), features=0)


class FullReader(MappingReader):
    """Reads the scores together with the local encoder's features."""

    def read(self, training: TrainingSet, replies: Replies, earlier: ScoredPass | None = None) -> ScoredPass:
        # Everything is fitted anew, also to labels that only prompted images get.
        return super().read(training, replies)

    def _classifier(
        self,
        training: TrainingSet,
        space: ScoreSpace,
        scores: Tensor,
        class_columns: Tensor | None,
        mapping: Classifier | None,
    ) -> Classifier:
        labels = training.labels
        sources = score_sources(scores, class_columns, labels, truncated=space.truncated)
        # What one source gains by luck would otherwise be paid for with every prediction.
        if labels.enough and _informed(training.local_sources, training) and not _informed(sources, training):
            sources = {}
        return combine(
            training.local_sources | sources,
            labels,
            scores=len(space.labels),
            features=training.encoder.width,
        )


def _informed(sources: Mapping[str, Source], training: TrainingSet) -> bool:
    """Whether any of them clearly beats guessing."""
    rows = training.labels.checkable
    logits = [source.cross_validated[rows] for source in sources.values()]
    return any(training.judge.on(rows).prefers(each, 0 * each, risk=CLEAR) for each in logits)
