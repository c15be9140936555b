"""The parts of a query layer, and the ways of sending that store nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import torch
from torch import Tensor

from ..provider import ProviderInfo
from .cache import Entry, ReplyCache
from .call import Call
from .drift import ModelChanged, digest
from .probes import Prober, Round
from .reference import CARDS, cards
from .replies import Answers, Batch, Reader, Row
from .request import Bill
from .sender import Sender


@dataclass(frozen=True)
class Channel:
    info: ProviderInfo
    reader: Reader
    cache: ReplyCache
    sender: Sender
    #: Told how many images were just answered, and how many of them had to be sent.
    report: Callable[[int, int], None]

    @property
    def free(self) -> bool:
        return not (self.info.remote or self.info.may_cost)

    def stored(self, keys: Sequence[bytes]) -> dict[bytes, Entry]:
        """The replies in the cache that would be accepted if they came now."""
        rows = ((key, entry, self.reader.stored(entry.row)) for key, entry in self.cache.get(keys).items())
        return {key: entry._replace(row=row) for key, entry, row in rows if row is not None}

    def ask_directly(self, images: Tensor, bill: Bill) -> Answers:
        """Send every image. Scores that are on an accelerator stay there."""
        bill.require(len(images))
        batches: list[tuple[Sequence[int], Batch]] = []

        def deliver(positions: Sequence[int], batch: Batch, version: str | None) -> None:
            self.cache.note_version(version)
            batches.append((positions, batch))
            self.report(len(positions), len(positions))

        everything = list(range(len(images)))
        self.sender.send(call := Call(images, everything, bill, deliver, partial(controls, images)))
        batches.sort(key=lambda pair: pair[0][0])
        tensors = [batch for _, batch in batches if isinstance(batch, Tensor)]
        if len(tensors) == len(batches) and [p for ps, _ in batches for p in ps] == everything:
            scores = torch.cat(tensors)
            self.reader.check_values(scores)
            return Answers(scores.to(images.device), everything, {})
        rows = {position: row for pair in batches for position, row in self.rows(*pair).items()}
        return self.answers(rows, call.rejected, images.device)

    def prober(self, bill: Bill, examples: Tensor, *, needed: int = 0) -> Prober:
        """For checks that leave `needed` images of the cap. `examples` are real images of the same job."""

        def ask(images: Tensor, alone: bool) -> Round:
            rows: dict[int, Row] = {}

            def deliver(positions: Sequence[int], batch: Batch, version: str | None) -> None:
                self.cache.note_version(version)
                rows.update(self.rows(positions, batch))

            positions, real = range(len(images)), partial(examples[:2].split, 1)
            self.sender.send(call := Call(images, positions, bill, deliver, real, positions if alone else ()))
            if call.misfits and len(call.failed_at) > 1:
                raise ModelChanged("its replies keep having other labels or another form than before")
            return [digest(rows[p], self.info.labels) if p in rows else None for p in positions]

        batches = self.sender.batch_size(examples) > 1
        return Prober(self.info.kind, ask, lambda: max(0, bill.room - needed), batches)

    def rows(self, positions: Sequence[int], batch: Batch) -> dict[int, Row]:
        # The sender has taken out the failures.
        return dict(zip(positions, cast("Sequence[Row]", self.reader.rows(batch)), strict=True))

    def answers(self, rows: dict[int, Row], refused: dict[int, str], device: torch.device) -> Answers:
        positions = sorted(rows)
        replies = self.reader.join([rows[position] for position in positions], device)
        return Answers(replies, positions, dict(sorted(refused.items())))


def controls(images: Tensor, answered_before: Sequence[int] = ()) -> list[Tensor]:
    """An image with a stored reply; or else a card, and in case cards are refused, the last image."""
    if answered_before:
        return [images[answered_before[0]][None]]
    return [cards(images.shape[1])[:1], *([images[-1:]] if len(images) > CARDS else [])]
