"""The first pass over the training images, which also finds a provider that is not working."""

from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from ..core.pixels import calibration_cards, to_pixels
from ..core.scores import Replies, join
from ..data import LabelledImages
from ..errors import CapReached, ProviderError
from ..query.layer import QueryLayer
from .examples import generator, spread
from .setup import Setup

#: Images that are sent before the replies are first looked at.
_OPENING = 16


def clean_pass(setup: Setup, layer: QueryLayer, notes: list[str]) -> tuple[Setup, Replies]:
    """Replies to the training images. If the cap ends the pass, the setup shrinks to those answered."""
    train = setup.task.train
    order = spread(torch.arange(len(train)), train.targets, generator(setup.seed, "opening"))
    try:
        opening = _ask_named(layer, train, order[:_OPENING])
        _check_reaction(layer, opening, setup.size)
        rest = [_ask_named(layer, train, order[_OPENING:])] if len(order) > _OPENING else []
    except CapReached:
        rows = _send_what_fits(layer, train, order)
        if len(train.targets[rows].unique()) < len(train.classes):
            raise
        notes.append(
            f"The cap was reached after {len(rows)} of {len(train)} training images; only those are used."
        )
        train = train.take(rows)
        plan = replace(setup.plan, training=0, final_pass=0)
        smaller = replace(
            setup, task=replace(setup.task, train=train), features=setup.features[rows], plan=plan
        )
        return smaller, layer.ask(train.pixels)
    replies, back = join([opening, *rest]), order.argsort()
    return setup, replies[back] if isinstance(replies, Tensor) else [replies[row] for row in back]


def _send_what_fits(layer: QueryLayer, train: LabelledImages, order: Tensor) -> list[int]:
    """Use up the cap, spread over the classes, and return the rows that have replies."""

    def lacking() -> list[int]:
        return [row for row in order.tolist() if layer.uncached(train.pixels[row : row + 1])]

    if rows := lacking()[: layer.meter.room("learn")]:
        with suppress(CapReached):
            _ask_named(layer, train, torch.tensor(rows))
    return sorted(set(order.tolist()) - set(lacking()))


def _ask_named(layer: QueryLayer, images: LabelledImages, rows: Tensor) -> Replies:
    replies, _, refused = layer.answer(images.pixels[rows])
    if refused:
        causes = "; ".join(f"{images.names[rows[row]]}: {cause}" for row, cause in list(refused.items())[:5])
        raise ProviderError(f"The provider refused {len(refused)} training images. {causes}")
    return replies


def _check_reaction(layer: QueryLayer, replies: Replies, size: int) -> None:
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
