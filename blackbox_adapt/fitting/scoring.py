"""What each part of an adapter earns on the test images."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor

from ..adapter import Adapter, Predictor
from ..adapter.connection import Connection
from ..adapter.prepared import Observation, answered
from ..adapter.preparer import Preparer
from ..adapter.results import FitResults
from ..adapter.routing import Route
from ..core.metrics import accuracy, evaluation
from ..core.wording import percent
from ..corrections import Correction
from ..data import LabelledImages
from ..data.listing import some
from ..encoders.cache import cached_features
from ..errors import CapReached
from ..prompts import NoPrompt, PromptShape
from ..query.layer import QueryLayer
from .assembly import CURVE_POINTS
from .candidate import Candidate

#: Far more than test images from the training images' source would have.
_MANY_UNFAMILIAR = 0.25


@dataclass(frozen=True)
class Scored:
    """The test images that the adapter answered, and its probabilities for them."""

    images: LabelledImages
    probabilities: Tensor


class _CachingPreparer(Preparer):
    """Test images are described once for all the parts, and for every resumption."""

    def describe(self, pixels: Tensor) -> Tensor:
        return cached_features(self.adapter.encoder, pixels, exact=self.adapter.prompt.reads_features)


def score_test(
    adapter: Adapter,
    candidate: Candidate,
    test: LabelledImages,
    layer: QueryLayer | None,
    results: FitResults,
) -> Scored | None:
    """Add the test figures to `results`. None if the cap ended the scoring."""
    manifest, record = adapter.manifest, adapter.manifest.provider
    # Every part is scored, also one that needs an encoder or a provider that the adapter does without.
    whole = replace(adapter, encoder=candidate.training.encoder)
    no_prompt = NoPrompt(manifest.settings, PromptShape(manifest.size, 0, 0))
    unprompted = replace(whole, correction=Correction(), prompt=no_prompt)

    @cache
    def observe(prompted: bool, sending: bool) -> tuple[Predictor, Observation]:
        connection = Connection(layer, record) if sending and layer and record else None
        predictor = Predictor(whole if prompted else unprompted, connection)
        predictor.preparer = _CachingPreparer(predictor.adapter, predictor.preparer.info)
        seen = predictor.observe_all(test.pixels)
        if seen.refused:
            names = some([test.names[row] for row in seen.refused])
            results.notes.append(f"The score leaves out test images that the provider refused: {names}")
        return predictor, seen

    try:
        # The adapter goes first: if the cap ends the scoring, that is the figure to have.
        predictor, seen = observe(manifest.prompt_kept, record is not None)
        scored = Scored(answered(test, seen.refused), predictor.probabilities(seen))
        if results.route and manifest.route:
            scored = _routed(scored, whole.probabilities(seen.features), manifest.route, results)
        results.test = evaluation(scored.probabilities, scored.images.targets, test.classes)
        results.parts["adapter"].test = results.test.accuracy
        if (unfamiliar := float((scored.probabilities.sum(1) < 0.5).float().mean())) > _MANY_UNFAMILIAR:
            results.notes.append(
                f"Of the test images, {percent(unfamiliar)} look unlike the training images, so their "
                "confidences are low even where the label is right. Add images like them to --data."
            )
        for name, part in candidate.parts.items():
            if name != "adapter":
                _, seen = observe(part.prompted, part.space is not None)
                scores = part.space(seen.replies) if part.space else seen.features[:, :0]
                logits = part.readout(scores, seen.features)
                results.parts[name].test = accuracy(logits, answered(test, seen.refused).targets)
    except CapReached as error:
        results.notes.append(f"Scoring the test images did not finish. {error}")
        return None
    return scored


def _routed(all_sent: Scored, local: Tensor, route: Route, results: FitResults) -> Scored:
    """What the route would have answered. Every image was sent, so that other routes can be compared."""
    assert results.route is not None
    targets, unsure = all_sent.images.targets, route.unsure(local)

    def sending(rows: Tensor) -> Tensor:
        return torch.where(rows[:, None], all_sent.probabilities, local)

    doubt_rank = local.amax(1).argsort(stable=True).argsort()
    counts = torch.linspace(0, len(local), CURVE_POINTS).long().unique().tolist()
    curve = [(count / len(local), accuracy(sending(doubt_rank < count), targets)) for count in counts]
    results.route.curve, results.share_sent = curve, int(unsure.sum()) / len(unsure)
    results.route.send_none.test, results.route.send_all.test = curve[0][1], curve[-1][1]
    return Scored(all_sent.images, sending(unsure))
