"""From a fit's last candidate to the adapter that is saved."""

import json

from ..adapter.files import ProviderRecord
from ..adapter.results import FitResults, PartScore
from ..core.wording import PART_NAMES
from ..encoders import Encoder, EncoderSpec, load_encoder
from ..prompts import NoPrompt
from ..query.layer import QueryLayer
from .candidate import Candidate
from .plan import Plan
from .suspects import find_suspects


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
    if candidate.prompt.reads_features or candidate.classifier.readout.reads_features:
        return encoder
    return load_encoder(EncoderSpec("none", encoder.spec.output))


def summarise(candidate: Candidate, method: str, plan: Plan, images_used: int) -> FitResults:
    """The results that need no test image."""
    notes = list(candidate.notes)
    # Only a fit with a provider looks for a correction.
    uncorrected = not candidate.training.correction
    if candidate.scored and not candidate.classifier.readout.score_weight.any():
        notes.append(
            "The provider adds nothing to the local encoder, so this adapter does not call it."
            + " --provider none gives the same without sending an image." * uncorrected
        )
    elif candidate.provider_adds is False:
        notes.append(
            "On the training images the provider adds nothing measurable to the local encoder."
            + " --provider none makes an adapter that calls nothing." * uncorrected
        )
    if candidate.moves:
        notes.append(f"What the prompt does: {'; '.join(candidate.moves)}.")
    estimates = {name: candidate.parts[name].estimate for name in PART_NAMES if name in candidate.parts}
    return FitResults(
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
        prompt_kept=bool(candidate.training.correction) or not isinstance(candidate.prompt, NoPrompt),
        moves=candidate.moves,
        suspects=find_suspects(candidate),
        images_per_second=candidate.log.images_per_second,
        images_used=images_used,
        steps=candidate.log.steps,
        plan=plan.summary(),
        notes=notes,
    )


def record_spending(results: FitResults, layer: QueryLayer | None, plan: Plan) -> None:
    if layer is None:
        return
    meter = layer.meter
    results.images_sent, results.test_images_sent = meter.sent("learn"), meter.sent("score")
    results.images_saved = max(0, plan.budget - meter.sent("learn") + meter.turned_away("learn"))
    results.cache_hits = layer.cache_hits
    results.cost_usd, results.price_usd = meter.cost, meter.price
