"""What each part of an adapter earned, on training images that did not train it and on test images."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ..adapter import answered
from ..data import LabelledImages
from ..data.listing import some
from ..encoders.cache import cached_features
from ..metrics import accuracy, evaluation
from ..preprocessor import apply_prompt
from ..prompts import GatedPrompt
from ..query.layer import ImagesRejected, QueryLayer
from ..readouts.ridge import judged_weights
from ..readouts.stack import Stack, earns_its_place
from ..scores import Replies
from .reading import Reading
from .stages import Outcome


@dataclass(frozen=True)
class _Part:
    stack: Stack
    #: The scores that it reads; None for the local encoder alone.
    reading: Reading | None
    prompted: bool = False


def _parts(outcome: Outcome) -> dict[str, _Part]:
    clean, prompted, local = outcome.clean, outcome.prompted, outcome.setup.local
    parts = {}
    if clean and clean.direct:
        parts["zero_shot"] = _Part(clean.direct, clean)
    if local:
        parts["local"] = _Part(local, None)
    if clean and (outcome.setup.settings.readout or clean.best is not clean.direct):
        parts["readout"] = _Part(clean.best, clean)
    if prompted and prompted.direct:
        parts["prompt"] = _Part(prompted.direct, prompted, prompted=True)
    final = outcome.final
    parts["adapter"] = _Part(final.best, final, prompted is not None) if final else parts["local"]
    return parts


def estimates(outcome: Outcome) -> dict[str, Any]:
    """The results that need no test image."""
    setup, parts = outcome.setup, _parts(outcome)
    everything = judged_weights(setup.targets).nonzero()[:, 0]
    table: dict[str, Any] = {}
    for name, part in parts.items():
        rows = outcome.held_out if part.prompted else everything
        logits = part.stack.left_out
        # A mapping by frequency has seen these images' labels.
        fair = not part.stack.weights.keys() & {"one-to-one", "multi-label"}
        estimate = (
            accuracy(logits[rows], setup.targets[rows]) if logits is not None and len(rows) and fair else None
        )
        table[name] = {
            "estimate": estimate,
            "estimate_images": 0 if estimate is None else len(rows),
            "test": None,
        }

    adapter, adds = parts["adapter"], None
    if outcome.clean and setup.local and table["adapter"]["estimate"] is not None:
        adds = earns_its_place(
            adapter.stack,
            setup.local,
            setup.targets,
            outcome.held_out if adapter.prompted else None,
            errors=2,
        )
    results: dict[str, Any] = {"parts": table, "sources": adapter.stack.weights, "provider_adds": adds}
    results["prompt_kept"] = adapter.prompted
    if adapter.prompted and isinstance(prompt := outcome.prompt, GatedPrompt) and outcome.progress:
        results["moves"] = outcome.progress.moves
        if setup.local and setup.local.left_out is not None:
            results["captioned_share"] = float(
                prompt.captioned(setup.local.left_out.softmax(1)).float().mean()
            )
    return results


@torch.no_grad()
def score_test(
    outcome: Outcome, layer: QueryLayer | None, results: dict[str, Any]
) -> tuple[LabelledImages, Tensor]:
    """Add the test figures to `results`, and return the images that the adapter answered, with its logits."""
    setup, prompt, test = outcome.setup, outcome.prompt, outcome.setup.task.test
    assert test is not None
    features = cached_features(setup.encoder, test.pixels, exact=prompt.reads_features)

    @cache
    def ask(prompted: bool) -> tuple[Replies, dict[int, str]]:
        assert layer is not None
        device = layer.provider.info.device
        pixels = (
            apply_prompt(prompt, test.pixels, prompt.context(features), device) if prompted else test.pixels
        )
        try:
            return layer.ask(pixels, account="score"), {}
        except ImagesRejected as error:
            names = some([test.names[row] for row in error.errors])
            results["notes"].append(f"The score leaves out test images that the provider refused: {names}")
            return error.replies, error.errors

    # The adapter goes first: if the cap ends the scoring, that is the figure to have.
    for name, part in reversed(_parts(outcome).items()):
        replies, refused = ask(part.prompted) if part.reading else (torch.zeros(len(test), 0), {})
        images, rows = answered(test, refused), [row for row in range(len(test)) if row not in refused]
        logits = part.stack.readout(part.reading.space(replies) if part.reading else replies, features[rows])
        results["parts"][name]["test"] = accuracy(logits, images.targets)
        if name == "adapter":
            scored = images, logits
            results["test"] = evaluation(logits, images.targets, test.classes)
            results["accuracy"] = results["test"]["accuracy"]
        elif name == "zero_shot":
            results["zero_shot_accuracy"] = results["parts"][name]["test"]
    return scored
