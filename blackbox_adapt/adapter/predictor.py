"""The one path from pixels to probabilities."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, takewhile
from typing import TYPE_CHECKING, Any, Self, cast

import torch
from torch import Tensor

from ..core.metrics import evaluation
from ..core.scores import Replies, join
from ..data import ImageBatch, LabelledImages
from ..errors import CapReached, Outage, ProviderError, UsageError
from ..query.drift import DRIFT_CHECKS, ModelChanged
from ..query.layer import Answers
from .connection import NO_REPLY, Connection
from .fallback import PROVIDER_DOWN, Fallback
from .prediction import Prediction
from .prepared import Observation, Prepared, answered, in_growing_slices
from .preparer import Preparer
from .routing import Audit, Route, audit_sample

if TYPE_CHECKING:
    from .adapter import Adapter


class Predictor:
    """An adapter at work. One cap, one rate limit and one check of the model cover its whole life.

    Threads may share it, and a copy that is sent to another process spends from the same cap. Close it.
    """

    def __init__(
        self,
        adapter: Adapter,
        connection: Connection | None,
        route: Route | None = None,
        fallback: Fallback | None = None,
    ) -> None:
        """Use `Adapter.predictor`. No connection sends nothing, and no route sends everything."""
        self.adapter, self._connection, self._route, self._fallback = adapter, connection, route, fallback
        self.preparer = Preparer(adapter, connection.info if connection else None)
        self._audit = Audit(route.disagreement) if route else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        if self._connection:
            self._connection.__exit__(*failure)

    def close(self) -> None:
        self.__exit__(None, None, None)

    @property
    def images_sent(self) -> int:
        return self._connection.meter.sent("score") if self._connection else 0

    @property
    def calls(self) -> int:
        """The requests that this process has made, with retries and checks of the model."""
        return self._connection.layer.requests if self._connection else 0

    @property
    def cache_hits(self) -> int:
        return self._connection.layer.cache_hits if self._connection else 0

    @property
    def cost_usd(self) -> float | None:
        """None if the price is unknown."""
        return self._connection.meter.cost if self._connection else 0.0

    def predict(self, images: Any, *, abstain_below: float = 0.0) -> list[Prediction]:
        """Classify files, folders, PIL images or arrays."""
        return list(self.stream(images, abstain_below=abstain_below))

    def stream(self, images: Any, *, abstain_below: float = 0.0) -> Iterator[Prediction]:
        """`predict` in constant memory. An image that fails gets an `error`, and the others go on."""
        return self.finish(self.preparer.stream(images), abstain_below=abstain_below)

    def finish(
        self, batches: Generator[Prepared, None, None], *, abstain_below: float = 0.0, early: bool = False
    ) -> Generator[Prediction, None, None]:
        """`stream` for what a `preparer` gave, here or elsewhere. `early` gives the first answers sooner."""
        if not 0 <= abstain_below <= 1:
            raise UsageError(f"abstain_below must be from 0 to 1, not {abstain_below}.")
        with closing(batches):
            job = self._announced(batches)
            answers = self._answer(in_growing_slices(job) if early else job, abstain_below)
            yield from (
                self._connection.confirming(answers) if self._connection else chain.from_iterable(answers)
            )

    def would_send(self, prepared: Prepared, *, audited: bool = False) -> int:
        """How many of the images `finish` would pay for, apart from retries and checks of the model.

        `audited` counts the sure images that a long run also sends.
        """
        pixels, sent = prepared.batch.pixels, self._unsure(prepared.features)
        if audited and self._audit:
            sent |= audit_sample(pixels)
        return self._connection.layer.uncached(pixels[sent]) if self._connection else 0

    def evaluate(self, data: Any) -> dict[str, Any]:
        """Accuracy and the other measures on labelled images, and what this call sent."""
        images = data if isinstance(data, LabelledImages) else self.adapter.load_test(data)
        sent, hits, cost = self.images_sent, self.cache_hits, self.cost_usd
        seen = self.observe_all(images.pixels)
        scored = evaluation(self.probabilities(seen), answered(images, seen.refused).targets, images.classes)
        return scored.as_json() | {
            "refused": {images.names[row]: cause for row, cause in seen.refused.items()},
            "classes": images.classes,
            "share_sent": (int(seen.sent.sum()) + len(seen.refused)) / len(images),
            "images_sent": self.images_sent - sent,
            "cache_hits": self.cache_hits - hits,
            "cost_usd": None if cost is None else round((self.cost_usd or 0) - cost, 12),
        }

    def probabilities(self, seen: Observation) -> Tensor:
        """The readout's for the images that were sent, and the local head's for the others."""
        adapter, record = self.adapter, self.adapter.manifest.provider
        probabilities = torch.zeros(len(seen.features), len(adapter.classes))
        if not seen.sent.all():
            probabilities[~seen.sent] = adapter.probabilities(seen.features[~seen.sent])
        if record and seen.sent.any():
            probabilities[seen.sent] = adapter.probabilities(
                seen.features[seen.sent], record.space(seen.replies)
            )
        return probabilities

    def observe_all(self, pixels: Tensor) -> Observation:
        """The images as one batch. If the cap cannot cover them all, none is sent."""
        room = self._connection.meter.room("score") if self._connection else None
        # The checks of the model come out of the cap too.
        tight = room is not None and room < len(pixels) + len(pixels) // 16 + DRIFT_CHECKS
        size = len(pixels) if tight else self.preparer.batch_size
        with closing(
            self.preparer.prepare(ImageBatch([], {}, part) for part in pixels.split(size))
        ) as batches:
            parts = [self._ask(prepared, Connection.answer) for prepared in self._announced(batches)]
        if self._connection:
            self._connection.confirm(len(pixels))
        return Observation(
            ImageBatch([], {}, pixels),
            torch.cat([part.features for part in parts]),
            torch.cat([part.sent for part in parts]),
            join([part.replies for part in parts if len(part.replies)] or [parts[0].replies]),
            {size * n + row: cause for n, part in enumerate(parts) for row, cause in part.refused.items()},
        )

    def _answer(self, batches: Iterable[Prepared], abstain_below: float) -> Iterator[list[Prediction]]:
        ask = self._fallback.answer if self._fallback else partial(Connection.answer, partial=True)
        for prepared in batches:
            try:
                seen = self._ask(prepared, ask)
                self._check_sample(prepared)
            except (KeyboardInterrupt, Outage):
                # What has been paid for is given first, as far as it is in order.
                paid = self._predictions(self._ask(prepared, Connection.recall), abstain_below)
                yield list(takewhile(lambda each: each.error != NO_REPLY, paid))
                raise
            yield [each for each in self._predictions(seen, abstain_below) if each.error != NO_REPLY]
            if NO_REPLY in seen.refused.values():
                raise CapReached(
                    "--max-cost is used up, and images are left. Raise it and run the same command "
                    "again: those that were answered are not paid for twice."
                )

    def _announced(self, batches: Iterable[Prepared]) -> Iterable[Prepared]:
        return self._connection.announcing(batches) if self._connection else batches

    def _unsure(self, features: Tensor) -> Tensor:
        if self._route:
            return self._route.unsure(self.adapter.probabilities(features))
        return torch.full((len(features),), self._connection is not None)

    def _ask(self, prepared: Prepared, ask: Callable[[Connection, Tensor], Answers]) -> Observation:
        batch, features, sent = prepared.batch, prepared.features, self._unsure(prepared.features)
        rows, replies, refused = sent.nonzero()[:, 0].tolist(), cast("Replies", []), {}
        if self._connection and rows:
            replies, _, causes = ask(self._connection, batch.pixels[rows])
            refused = {rows[position]: cause for position, cause in causes.items()}
        fallbacks = frozenset(row for row, cause in refused.items() if cause == PROVIDER_DOWN)
        refused = {row: cause for row, cause in refused.items() if row not in fallbacks}
        sent[list(fallbacks)] = False
        kept = [row for row in range(len(features)) if row not in refused]
        return Observation(batch, features[kept], sent[kept], replies, refused, fallbacks)

    def _check_sample(self, prepared: Prepared) -> None:
        """Send a few of the sure images. Their answers stay local, so a failure only ends the audit."""
        audit, connection, record = self._audit, self._connection, self.adapter.manifest.provider
        if not (audit and connection and record) or (self._fallback and self._fallback.down):
            return
        sure = ~self._unsure(prepared.features)
        pixels, features = prepared.batch.pixels[sure], prepared.features[sure]
        due, room = audit.due, connection.meter.room("score")
        audit.answered_locally += len(pixels)
        # The second half of a cap is left to the images that need it.
        if (
            not due
            or (room is not None and room < self.images_sent)
            or not (sample := audit_sample(pixels)).any()
        ):
            return
        try:
            replies, answered_rows, _ = connection.answer(pixels[sample], partial=True)
        except ModelChanged:
            raise
        except ProviderError:
            self._audit = None
            return
        features, read = features[sample][answered_rows], self.adapter.probabilities
        audit.compare(read(features), read(features, record.space(replies)))

    def _predictions(self, seen: Observation, abstain_below: float) -> Iterator[Prediction]:
        batch, classes = seen.batch, self.adapter.classes
        readable = [position for position in range(len(batch.names)) if position not in batch.errors]
        errors = batch.errors | {readable[row]: cause for row, cause in seen.refused.items()}
        fallbacks = {readable[row] for row in seen.fallbacks}
        answers = iter(self.probabilities(seen).tolist())
        for position, name in enumerate(batch.names):
            if position in errors:
                yield Prediction(name, None, None, errors[position])
            else:
                confidence = max(row := next(answers))
                label = classes[row.index(confidence)] if confidence >= abstain_below else None
                probabilities = dict(zip(classes, row, strict=True))
                yield Prediction(name, label, confidence, None, probabilities, position in fallbacks)
