"""The first pass over the training images, which also finds a provider that is not working."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...core.pixels import calibration_cards, to_pixels
from ...core.scores import Replies, join
from ...data.listing import some
from ...errors import CapReached, ProviderError
from ...query.layer import QueryLayer
from ...readouts.labels import Labels
from ..candidate import Candidate, TrainingLog
from ..plan import Cost
from ..randomness import generator
from ..readers import MappingReader
from ..splits import spread
from .base import Allowance, Journal, adopt

#: Images that are sent before the replies are first looked at.
OPENING = 16


@dataclass(frozen=True)
class CleanPass:
    """Sends each training image as it is. The fit goes on with those that were answered."""

    reader: MappingReader
    seed: int

    def cost(self, labels: Labels) -> Cost:
        return Cost("the readout", passes=1)

    def run(self, candidate: Candidate, allowance: Allowance, journal: Journal) -> Candidate:
        training, started = candidate.training, time.perf_counter()
        pixels, names = training.images.pixels, training.images.names
        order = spread(torch.arange(len(training)), training.labels.targets, generator(self.seed, "opening"))
        try:
            rows, replies, refused = _ask(allowance, pixels, order)
            capped = None
        except CapReached as error:
            allowance.used_in_passes, capped = 0, error
            rows, replies, refused = _ask(allowance, pixels, _send_what_fits(allowance.layer, pixels, order))
        causes = some([f"{names[row]} ({cause})" for row, cause in refused.items()])
        if lost := set(range(training.labels.classes)) - set(training.labels.targets[rows].tolist()):
            raise capped or ProviderError(
                f"The provider refused every training image of {training.images.classes[min(lost)]}: {causes}"
            )
        if len(rows) < len(training):
            candidate = Candidate.local(training.take(rows), candidate.prompt)
        if refused:
            candidate = candidate.noting(
                f"The fit leaves out training images that the provider refused: {causes}"
            )
        if capped:
            note = f"The cap was reached after {len(rows)} training images; only those are used."
            candidate = candidate.noting(note, cut_short=True)
        log = TrainingLog(images_per_second=len(rows) / (time.perf_counter() - started))
        return adopt(replace(candidate, log=log), self.reader.read(candidate.training, replies))


def _ask(allowance: Allowance, pixels: Tensor, order: Tensor) -> tuple[Tensor, Replies, dict[int, str]]:
    """The rows that were answered, in ascending order, their replies, and why the others were refused."""
    answered: list[Tensor] = []
    parts: list[Replies] = []
    refused: dict[int, str] = {}
    for rows in (order[:OPENING], order[OPENING:]):
        replies, positions, causes = allowance.ask_in_pass(pixels[rows])
        refused |= {int(rows[position]): cause for position, cause in causes.items()}
        if positions:
            if not parts:
                check_reaction(allowance.layer, replies, pixels.shape[1])
            answered.append(rows[positions])
            parts.append(replies)
    if not parts:
        return order[:0], [], refused
    (rows, back), replies = torch.cat(answered).sort(), join(parts)
    return rows, replies[back] if isinstance(replies, Tensor) else [replies[row] for row in back], refused


def _send_what_fits(layer: QueryLayer, pixels: Tensor, order: Tensor) -> Tensor:
    """Use up the cap, spread over the classes, and return the rows that have replies."""
    lacking = order[~layer.cached(pixels)[order]]
    with suppress(CapReached):
        layer.answer(pixels[lacking[: layer.meter.room("learn")]])
    return order[layer.cached(pixels)[order]]


def check_reaction(layer: QueryLayer, replies: Replies, size: int) -> None:
    """Real images can all get one label, so very different cards decide."""
    if not _all_alike(replies):
        return
    cards = to_pixels(calibration_cards(size))
    if _all_alike(join([replies, layer.ask(cards)])):
        raise ProviderError(
            "The provider's scores never react to the image: every image got the same reply. "
            "Check the model, its input format, and which part of the reply is read."
        )


def _all_alike(replies: Replies) -> bool:
    if isinstance(replies, Tensor):
        return bool((replies == replies[0]).all())
    return all(reply == replies[0] for reply in replies)
