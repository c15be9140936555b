"""Corrections worth paying to try, found from the training images alone. Nothing here calls a provider."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..core.pixels import to_float
from ..corrections import Correction, Step
from ..readouts.labels import Labels
from . import detail, framing, guesses, light
from .critic import Critic, Glance

__all__ = ["Proposer"]

Diagnosis = Callable[[Tensor], Step | None]

#: These come before any crop, which would smear the noise and needs a visible picture to choose by.
_OF_THE_SENSOR: Sequence[Diagnosis] = (detail.bands, detail.specks, detail.noise, light.levels)
_OF_THE_SCENE: Sequence[Diagnosis] = (
    framing.overlay,
    light.pattern,
    light.exposure,
    light.levels,
    light.mid_tones,
    light.faded,
    detail.softness,
    framing.tilt,
)
_SAMPLE, _SAMPLE_CLASSES = 80, 10
#: Smaller images have no statistics to speak of.
_SMALLEST = 8
#: Gains to the local head, in standard errors.
_HARMFUL, _HELPFUL, _CLEAR = -1.0, 1.0, 2.5
#: A head with a lower Brier score has evidently found the subject.
_FOUND = 0.25


class Proposer:
    """Proposes from a sample of the 8-bit images: the first few of each of the largest classes."""

    def __init__(self, pixels: Tensor, labels: Labels, glance: Glance) -> None:
        targets, counts = labels.targets, labels.targets.bincount()
        classes = counts.argsort(descending=True, stable=True)[:_SAMPLE_CLASSES]
        members = [(targets == each).nonzero()[:, 0] for each in classes if counts[each]]
        rows = [each[place] for place in range(_SAMPLE) for each in members if place < len(each)]
        sample = torch.stack(rows[:_SAMPLE])
        self._labels = Labels(
            targets[sample].unique(return_inverse=True)[1], labels.groups[sample], len(members)
        )
        self._pixels, self._glance = pixels[sample], glance

    @torch.no_grad()
    def repairs(self) -> list[Correction]:
        """Whole corrections for the faults that the images show, the likeliest first. Often there is none."""
        if self._pixels.shape[1] < _SMALLEST:
            return []
        cleaned = self._critic(Correction())
        for diagnose in _OF_THE_SENSOR:
            if step := diagnose(cleaned.images):
                cleaned = cleaned.after(step)
        framings = _framings(cleaned)
        backed = [cleaned.after(step) for step in framings if cleaned.gain(step) > _HELPFUL]
        others = [cleaned.after(step) for step in framings if cleaned.gain(step) <= _HELPFUL]
        found = [_repaired(start).correction for start in (*backed, cleaned, *others)]
        return list({tuple(each.describe()): each for each in found if each}.values())

    @torch.no_grad()
    def guesses(self, correction: Correction) -> tuple[list[Correction], Correction | None]:
        """`correction` with each step that might help, likeliest first, and the local head's favourite."""
        critic = self._critic(correction)
        visible = critic.ranked(guesses.recolourings(critic.images) + framing.blinkers(critic.images))
        helpful = [step for step in visible if critic.gain(step) > _HELPFUL]
        harmless = [step for step in visible if _HARMFUL < critic.gain(step) <= _HELPFUL]
        found = [guesses.extended(correction, step) for step in helpful + guesses.viewpoints() + harmless]
        return found, found[0] if helpful else None

    def _critic(self, correction: Correction) -> Critic:
        return Critic(to_float(correction(self._pixels)), self._labels, self._glance, correction)


def _framings(critic: Critic) -> list[Step]:
    """Up to two ways to bring the subject forward."""
    images = critic.images
    evident = [
        *framing.followers(images),
        framing.border(images),
        light.lighting(images),
        framing.outline(images),
    ]
    steps = [
        step for step in critic.ranked([each for each in evident if each]) if critic.gain(step) > _HARMFUL
    ]
    if critic.loss().mean() < _FOUND or (steps and critic.gain(steps[0]) > _CLEAR):
        return steps[:2]
    window = critic.ranked(framing.windows())[0]
    # A glance has few pixels, so that any crop shows it more detail and gains a little.
    if critic.gain(window) <= _CLEAR:
        return steps[:2]
    for distance in (0.1, 0.05):
        window = critic.ranked([window, *framing.nudged(window, distance)])[0]
    return [window, *steps[:1]]


def _repaired(critic: Critic) -> Critic:
    for diagnose in _OF_THE_SCENE:
        if (step := diagnose(critic.images)) and critic.gain(step) > _HARMFUL:
            critic = critic.after(step)
    return critic
