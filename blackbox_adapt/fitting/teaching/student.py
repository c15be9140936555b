"""The local head, fitted to the labelled images and to the unlabelled ones that the provider has answered."""

from __future__ import annotations

from dataclasses import replace

import torch

from ...readouts.familiarity import Familiarity
from ...readouts.labels import Labels
from ...readouts.sources import imitation, local_sources
from ..candidate import Candidate, Student
from ..classifiers import combine
from ..copies import find_copies, shrink
from .lessons import Lessons
from .thresholds import Evidence, choose_threshold


def alone(candidate: Candidate) -> Candidate:
    """For a fit without a provider, whose local head has no teacher."""
    training, familiarity = candidate.training, Familiarity(candidate.training.encoder.views)
    familiarity.learn(training.features, training.labels)
    return replace(candidate, student=Student(candidate.classifier.readout, familiarity))


def study(candidate: Candidate, lessons: Lessons, tolerance: float) -> Student | None:
    """The readout's answers are the unlabelled images' labels. None while there is nothing to learn from."""
    training, scored, taught = candidate.training, candidate.scored, lessons.taught
    assert scored is not None
    encoder, readout = training.encoder, scored.chosen.readout
    answers = readout(lessons.scores, lessons.features[taught])
    features, targets = torch.cat([training.features, lessons.features[taught]]), training.labels.targets
    if len(taught):
        targets = torch.cat([targets, answers.argmax(1)])
        thumbnails = torch.cat([shrink(training.images.pixels), lessons.thumbnails[taught]])
        groups = find_copies(thumbnails, targets, training.images.names + lessons.names(taught))
        labels = Labels(targets, groups, training.labels.classes)
    else:
        labels = training.labels
    if (labels.shots > 0).sum() < 2:
        return None
    sources = local_sources(features, encoder.views, labels) if len(taught) else dict(training.local_sources)
    if readout.score_weight.any() and labels.can_cross_validate:
        provider_logits = torch.cat([scored.scores, lessons.scores]) @ readout.score_weight
        sources["imitation"] = imitation(features, provider_logits, labels)
    head = combine(sources, labels, scores=0, features=encoder.width)
    familiarity = Familiarity(encoder.views)
    familiar = familiarity.learn(features, labels)

    checked = scored.chosen.cross_validated
    # Confidences that were calibrated on one or two shots are too rough to say what sending gains.
    known = training.labels.checkable & training.labels.enough
    rows = torch.cat([known, torch.ones(len(taught), dtype=torch.bool)])
    if not readout.score_weight.any() or head.cross_validated is None or not rows.any():
        return Student(head.readout, familiarity)
    rest = lessons.features[lessons.sampled.index_fill(0, taught, False)]
    evidence = Evidence(
        local=torch.cat([head.cross_validated[rows], head.readout(rest[:, :0], rest)]),
        familiar=torch.cat([familiar[rows], familiarity(rest)]),
        typical=torch.cat([torch.ones(int(known.sum())), lessons.sampled[taught], torch.ones(len(rest))]),
        readout=answers if checked is None else torch.cat([checked[known], answers]),
        targets=training.labels.targets[known],
    )
    return Student(head.readout, familiarity, choose_threshold(evidence, tolerance))
