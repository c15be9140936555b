"""Changes for faults that leave no trace in a set's statistics, so that only a model can tell."""

from collections.abc import Sequence
from itertools import combinations

import torch
from torch import Tensor

from ..corrections import Correction, Crop, Levels, Reorder, Saturation, Step, Turn

_ZOOM_OUT = (-0.4, -0.4, 1.4, 1.4)


def extended(correction: Correction, *steps: Step) -> Correction:
    """Zooming out stays last, so that a mask is always over the picture and not over its margin."""
    return Correction(*sorted([*correction.steps, *steps], key=zooms_out))


def zooms_out(step: Step) -> bool:
    return step.values.equal(torch.tensor(_ZOOM_OUT))


def combined(correction: Correction, guesses: Sequence[Correction]) -> Correction:
    """`correction` with what each of `guesses` adds to it. Of two turns, say, only the first counts."""
    added: dict[type[Step], Step] = {}
    for guess in guesses:
        (step,) = set(guess.steps) - set(correction.steps)
        added.setdefault(type(step), step)
    return extended(correction, *added.values())


def viewpoints() -> list[Step]:
    """The local head learns about as well from any of these, so the provider must choose."""
    turns = [Turn((degrees, mirror)) for degrees, mirror in ((180, 0), (90, 0), (270, 0), (0, 1), (180, 1))]
    return [*turns, Crop(_ZOOM_OUT)]


def recolourings(images: Tensor) -> list[Step]:
    invert = Levels(torch.tensor([[1.0] * 3, [0.0] * 3]))
    channels = images[..., ::4, ::4].transpose(0, 1).flatten(1)
    distances = {pair: float(channels[list(pair)].diff(dim=0).std()) for pair in combinations(range(3), 2)}
    # Green lies between red and blue in the spectrum, so those two differ most.
    first, last = max(distances, key=distances.__getitem__)
    if distances[first, last] < 0.005:
        return [invert]
    green = 3 - first - last
    orders = sorted({(first, green, last), (last, green, first), (2, 1, 0)} - {(0, 1, 2)})
    return [invert, *map(Reorder, orders), Saturation(0.0)]
