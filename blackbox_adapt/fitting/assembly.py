"""From a fit's last candidate to the adapter that is saved."""

import json

import torch
from torch import Tensor

from ..adapter.files import ProviderRecord
from ..adapter.results import FitResults, PartScore, RouteResults
from ..core.wording import PART_NAMES
from ..encoders import Encoder, EncoderSpec, load_encoder
from ..prompts import NoPrompt
from ..query.layer import QueryLayer
from .candidate import Candidate
from .plan import Plan
from .suspects import find_suspects
from .teaching.thresholds import TradeOff

CURVE_POINTS = 21


def provider_record(candidate: Candidate, layer: QueryLayer, texts: list[str] | None) -> ProviderRecord:
    assert candidate.scored is not None
    provider = layer.provider
    return ProviderRecord(
        spec=provider.spec,
        identity=json.loads(json.dumps(dict(provider.info.identity))),
        host=provider.info.host,
        texts=texts,
        version=layer.version,
        space=candidate.scored.space,
        # A version is only compared on the same host.
        reference=layer.reference.model_copy(update={"version": None}),
    )


def needed_encoder(candidate: Candidate) -> Encoder:
    """No encoder, if nothing reads its features."""
    encoder = candidate.training.encoder
    if candidate.student or candidate.prompt.reads_features or candidate.classifier.readout.reads_features:
        return encoder
    return load_encoder(EncoderSpec("none", encoder.spec.output))


def summarise(
    candidate: Candidate, method: str, tolerance: float, plan: Plan, images_used: int
) -> FitResults:
    """The results that need no test image."""
    notes = list(candidate.notes)
    if candidate.moves:
        notes.append(f"What the prompt does: {'; '.join(candidate.moves)}.")
    estimates = {name: candidate.parts[name].estimate for name in PART_NAMES if name in candidate.parts}
    results = FitResults(
        method=method,
        classes=candidate.training.images.classes,
        distinct_images=len(candidate.training.labels.groups.unique()),
        parts={
            name: PartScore(
                estimate=each.accuracy if each else None, estimate_images=each.images if each else 0
            )
            for name, each in estimates.items()
        },
        sources=candidate.classifier.sources,
        provider_adds=candidate.provider_adds,
        share_sent=float(candidate.classifier.readout.score_weight.any()),
        prompt_kept=bool(candidate.training.correction) or not isinstance(candidate.prompt, NoPrompt),
        moves=candidate.moves,
        suspects=find_suspects(candidate),
        images_per_second=candidate.log.images_per_second,
        images_used=images_used,
        steps=candidate.log.steps,
        plan=plan.summary(),
        notes=notes,
    )
    if results.share_sent and candidate.student and candidate.student.trade_off:
        _add_route(results, candidate.student.trade_off, tolerance)
    if results.route and not results.route.send_below:
        results.notes.append(
            "The local classifier has learned from the provider's replies, and is expected to lose no more "
            f"accuracy than --tolerance {tolerance:g} allows. So predicting sends no images unless you pass "
            "--send all."
        )
    elif candidate.scored and not results.route and not results.share_sent:
        # Only a fit with a provider looks for a correction.
        results.notes.append(
            "The provider adds too little accuracy to be worth paying for, so predicting sends no images."
            + " A fit with --provider none would do about as well, and would be free."
            * (not candidate.training.correction)
        )
    return results


def _add_route(results: FitResults, trade_off: TradeOff, tolerance: float) -> None:
    """Each estimate is that for sending every image, less the expected loss.

    The local head's own would be too high once it has been taught by a readout that saw the labels.
    """
    send_all = results.parts["adapter"]

    def less(loss: Tensor) -> PartScore:
        estimate = send_all.estimate and round(min(1.0, send_all.estimate - float(loss)), 6)
        return send_all.model_copy(update={"estimate": estimate})

    points = torch.linspace(0, len(trade_off.losses) - 1, CURVE_POINTS).long().unique().tolist()
    curve = [
        (float(trade_off.shares_sent[point]), less(trade_off.losses[point]).estimate) for point in points
    ]
    results.share_sent, results.parts["adapter"] = (
        trade_off.share_sent,
        less(trade_off.losses[trade_off.chosen]),
    )
    results.route = RouteResults(
        tolerance=tolerance,
        send_below=trade_off.route.send_below,
        send_all=send_all,
        send_none=less(trade_off.losses[-1]),
        curve=[(round(share, 4), accuracy) for share, accuracy in curve if accuracy is not None],
    )


def record_spending(results: FitResults, layer: QueryLayer | None, plan: Plan) -> None:
    if layer is None:
        return
    meter = layer.meter
    results.images_sent, results.test_images_sent = meter.sent("learn"), meter.sent("score")
    results.images_saved = max(0, plan.budget - meter.sent("learn") + meter.turned_away("learn"))
    results.cache_hits = layer.cache_hits
    results.cost_usd, results.price_usd = meter.cost, meter.billed_price
