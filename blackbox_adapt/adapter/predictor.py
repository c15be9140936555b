"""The one path from pixels to probabilities."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, cast

import torch
from torch import Tensor

from ..core.metrics import evaluation
from ..core.scores import Replies, join
from ..data import ImageBatch, LabelledImages, stream_images
from ..errors import CapReached, ProviderError, UsageError
from ..query.drift import DRIFT_CHECKS, ModelChanged
from .connection import OVER_THE_CAP, Connection
from .prediction import Prediction
from .prepared import Observation, Prepared, answered
from .preprocessor import apply_prompt
from .routing import Audit, Route, audit_sample

if TYPE_CHECKING:
    from .adapter import Adapter

#: Ctrl-C waits for the images that the other thread has in hand, so it gets a batch in parts. Smaller ones
#: would group images otherwise than a fit's encoder did, and another rounding is another image to pay for.
_PART = 64
#: Several batches are in memory at once.
_BATCH_PIXELS = 1024 * 224**2


class Predictor:
    """An adapter at work. One cap, one rate limit and one check of the model cover its whole life.

    Threads may share it, and a copy that is sent to another process spends from the same cap. Close it.
    """

    def __init__(self, adapter: Adapter, connection: Connection | None, route: Route | None = None) -> None:
        """Use `Adapter.predictor`. No connection sends nothing, and no route sends everything."""
        self.adapter, self._connection, self._route = adapter, connection, route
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
        if not 0 <= abstain_below <= 1:
            raise UsageError(f"abstain_below must be from 0 to 1, not {abstain_below}.")
        manifest = self.adapter.manifest
        batches = stream_images(
            images, size=manifest.size, decoding=manifest.decoding, batch_size=self._batch_size
        )
        with closing(batches), closing(self.observe(batches, streaming=True)) as observations:
            for seen in observations:
                predictions = self._predictions(seen, abstain_below)
                yield from (each for each in predictions if each.error != OVER_THE_CAP)
                if OVER_THE_CAP in seen.refused.values():
                    raise CapReached(
                        "--max-cost is used up, and images are left. Raise it and run the same command "
                        "again: those that were answered are not paid for twice."
                    )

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
        """`observe` as one batch. If the cap cannot cover them all, none is sent."""
        room = self._connection.meter.room("score") if self._connection else None
        # The checks of the model come out of the cap too.
        tight = room is not None and room < len(pixels) + len(pixels) // 16 + DRIFT_CHECKS
        size = len(pixels) if tight else self._batch_size
        parts = list(self.observe(ImageBatch([], {}, batch) for batch in pixels.split(size)))
        return Observation(
            ImageBatch([], {}, pixels),
            torch.cat([part.features for part in parts]),
            torch.cat([part.sent for part in parts]),
            join([part.replies for part in parts if len(part.replies)] or [parts[0].replies]),
            {size * n + row: cause for n, part in enumerate(parts) for row, cause in part.refused.items()},
        )

    def observe(
        self, batches: Iterable[ImageBatch], *, streaming: bool = False
    ) -> Generator[Observation, None, None]:
        """If `streaming`, a batch is answered as far as the cap allows, and sure images are audited."""
        if self._connection:
            batches = self._connection.announcing(batches)
        if self._connection is None or not self._connection.info.remote:
            for batch in batches:
                pixels, features = self._prepare(batch.pixels)
                yield self._ask(Prepared(replace(batch, pixels=pixels), features), streaming)
            return
        # While the provider answers one batch, the next is prepared. Nothing is sent ahead of the reader.
        pool = ThreadPoolExecutor(1, "bbadapt-prepare")

        def start(batch: ImageBatch) -> tuple[ImageBatch, list[Future[tuple[Tensor, Tensor]]]]:
            return batch, [pool.submit(self._prepare, part) for part in batch.pixels.split(_PART)]

        try:
            started = map(start, batches)
            following = next(started, None)
            while following:
                (batch, parts), following = following, next(started, None)
                prompted, described = zip(*(part.result() for part in parts), strict=True)
                whole = replace(batch, pixels=torch.cat(prompted))
                yield self._ask(Prepared(whole, torch.cat(described)), streaming)
        finally:
            pool.shutdown(cancel_futures=True)

    def describe(self, pixels: Tensor) -> Tensor:
        """The encoder's features; exact if they shape the prompt, and so the image that is paid for."""
        return self.adapter.encoder.extract(pixels, exact=self.adapter.prompt.reads_features)

    @property
    def _batch_size(self) -> int:
        """Enough to keep every request slot busy for several rounds, in whole parts."""
        if self._connection is None:
            return _PART
        info, side = self._connection.info, max(self.adapter.manifest.size, 224)
        wanted = min(4 * info.max_batch * info.max_concurrency, _BATCH_PIXELS // side**2)
        return _PART * max(1, wanted // _PART)

    @torch.no_grad()
    def _prepare(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The images to send, and the features of the corrected ones."""
        pixels = self.adapter.correction(pixels)
        features, prompt = self.describe(pixels), self.adapter.prompt
        if self._connection is None:
            return pixels, features
        return apply_prompt(prompt, pixels, prompt.context(features), self._connection.info.device), features

    def _ask(self, prepared: Prepared, streaming: bool) -> Observation:
        batch, features = prepared.batch, prepared.features
        unsure = torch.full((len(features),), self._connection is not None)
        if self._route:
            unsure &= self._route.unsure(self.adapter.probabilities(features))
        rows, replies, refused = unsure.nonzero()[:, 0].tolist(), cast("Replies", []), {}
        if self._connection and rows:
            replies, _, causes = self._connection.answer(batch.pixels[rows], partial=streaming)
            refused = {rows[position]: cause for position, cause in causes.items()}
        if streaming:
            self._check_sample(batch.pixels[~unsure], features[~unsure])
        kept = [row for row in range(len(features)) if row not in refused]
        return Observation(batch, features[kept], unsure[kept], replies, refused)

    def _check_sample(self, pixels: Tensor, features: Tensor) -> None:
        """Send a few of these sure images. Their answers stay local, so a failure only ends the audit."""
        audit, connection, record = self._audit, self._connection, self.adapter.manifest.provider
        if not (audit and connection and record):
            return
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
        answers = iter(self.probabilities(seen).tolist())
        for position, name in enumerate(batch.names):
            if position in errors:
                yield Prediction(name, None, None, errors[position])
            else:
                confidence = max(row := next(answers))
                label = classes[row.index(confidence)] if confidence >= abstain_below else None
                yield Prediction(name, label, confidence, probabilities=dict(zip(classes, row, strict=True)))
