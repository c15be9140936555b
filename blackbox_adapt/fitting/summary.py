"""What each part of an adapter earned, on training images that did not train it and on test images."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ..adapter import answered
from ..adapter.preprocessor import apply_prompt
from ..core.metrics import accuracy, evaluation
from ..data import LabelledImages
from ..data.listing import some
from ..encoders.cache import cached_features
from ..prompts import GatedPrompt
from ..query.layer import Answers, QueryLayer
from ..readouts.ridge import judged_weights
from ..readouts.stack import Stack, earns_its_place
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


def estimate(stack: Stack, targets: Tensor, rows: Tensor | None = None) -> tuple[float | None, int]:
    """The accuracy on `rows`, or on every image that can be left out, and the number of those images."""
    rows = judged_weights(targets).nonzero()[:, 0] if rows is None else rows
    # A mapping by frequency has seen these images' labels.
    if stack.left_out is None or not len(rows) or stack.weights.keys() & {"one-to-one", "multi-label"}:
        return None, 0
    return accuracy(stack.left_out[rows], targets[rows]), len(rows)


def estimates(outcome: Outcome) -> dict[str, Any]:
    """The results that need no test image."""
    setup, parts = outcome.setup, _parts(outcome)
    table = {}
    for name, part in parts.items():
        share, images = estimate(part.stack, setup.targets, outcome.held_out if part.prompted else None)
        table[name] = {"estimate": share, "estimate_images": images, "test": None}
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
    def ask(prompted: bool) -> Answers:
        assert layer is not None
        device = layer.provider.info.device
        pixels = (
            apply_prompt(prompt, test.pixels, prompt.context(features), device) if prompted else test.pixels
        )
        answers = layer.answer(pixels, account="score")
        if answers.refused:
            names = some([test.names[row] for row in answers.refused])
            results["notes"].append(f"The score leaves out test images that the provider refused: {names}")
        return answers

    unasked = Answers(torch.zeros(len(test), 0), list(range(len(test))), {})
    # The adapter goes first: if the cap ends the scoring, that is the figure to have.
    for name, part in reversed(_parts(outcome).items()):
        replies, rows, refused = ask(part.prompted) if part.reading else unasked
        images = answered(test, refused)
        logits = part.stack.readout(part.reading.space(replies) if part.reading else replies, features[rows])
        results["parts"][name]["test"] = accuracy(logits, images.targets)
        if name == "adapter":
            scored = images, logits
            results["test"] = evaluation(logits, images.targets, test.classes)
            results["accuracy"] = results["test"]["accuracy"]
        elif name == "zero_shot":
            results["zero_shot_accuracy"] = results["parts"][name]["test"]
    return scored
