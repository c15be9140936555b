"""What a fit with a paper's published settings should know before it sends anything."""

import numpy as np
import torch

from ..core.pixels import to_float
from ..methods import resolve_settings
from ..methods.components import make_optimiser, make_prompt
from ..prompts import PromptShape
from ..settings import Settings
from .candidate import TrainingSet
from .plan import Plan
from .randomness import generator, seeded
from .training.briefing import from_features
from .training.rounding import Visibility

_REHEARSED = 8


def notes_on_preset(
    method: str, preset: str, settings: Settings, training: TrainingSet, plan: Plan
) -> list[str]:
    """`settings` are the preset's with the user's changes."""
    if not plan.training:
        return []
    published = resolve_settings(method, preset)
    whole = _training_images(published, len(training))
    bought = min(plan.training, _training_images(settings, len(training)))
    share = np.format_float_positional(100 * bought / whole, precision=3, fractional=False, trim="-")
    notes = [
        f"The published run of {method} for {preset} takes {published.epochs:,} epochs, which would send "
        f"{whole:,} images with this training set. This plan buys {share}% of that."
    ]
    if problem := _first_perturbation(settings, training).problem:
        notes.append(f"A warning about {method}: {problem}")
    return notes


def _training_images(settings: Settings, images: int) -> int:
    """Steps take whole batches, and an epoch has at least one."""
    assert settings.epochs is not None
    batch = min(settings.batch_size, images)
    return settings.epochs * (images // batch) * batch * make_optimiser(settings).points


@torch.no_grad()
def _first_perturbation(settings: Settings, training: TrainingSet) -> Visibility:
    images = to_float(training.images.pixels[:_REHEARSED])
    with seeded(0):
        prompt = make_prompt(
            settings, PromptShape(images.shape[-1], training.labels.classes, training.encoder.width)
        )
    context = from_features(prompt.train(), training)[:_REHEARSED]
    points = make_optimiser(settings).ask(prompt.code(context), 0, generator("rehearsal"))
    return Visibility.of(prompt, points, images, context)
