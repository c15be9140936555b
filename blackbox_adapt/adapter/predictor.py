"""The one path from pixels to probabilities."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from ..core.metrics import evaluation
from ..core.scores import Replies, join
from ..data import ImageBatch, LabelledImages, stream_images
from ..errors import CapReached, ProviderError, UsageError
from ..query.drift import DRIFT_CHECKS
from .connection import OVER_THE_CAP, Connection
from .prediction import Prediction
from .preprocessor import apply_prompt

if TYPE_CHECKING:
    from .adapter import Adapter

#: Ctrl-C waits for the images that the other thread has in hand, so it gets a batch in parts. Smaller ones
#: would group images otherwise than a fit's encoder did, and another rounding is another image to pay for.
_PART = 64
#: Several batches are in memory at once.
_BATCH_PIXELS = 1024 * 224**2


@dataclass(frozen=True)
class Observation:
    """What the encoder and the provider made of a batch's readable images, less those that were `refused`."""

    batch: ImageBatch
    features: Tensor
    replies: Replies
    #: By row of the batch's pixels.
    refused: dict[int, str]


class Predictor:
    """An adapter at work. One cap, one rate limit and one check of the model cover its whole life.

    Threads may share it, and a copy that is sent to another process spends from the same cap. Close it.
    """

    def __init__(self, adapter: Adapter, connection: Connection | None) -> None:
        """Use `Adapter.predictor`. Without a connection, nothing is sent."""
        self.adapter, self._connection = adapter, connection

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
        batches = stream_images(images, size=manifest.size, depth=manifest.depth, batch_size=self._batch_size)
        with closing(batches), closing(self.observe(batches, partial=True)) as observations:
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
        scored = evaluation(self.logits(seen), answered(images, seen.refused).targets, images.classes)
        return scored.as_json() | {
            "refused": {images.names[row]: cause for row, cause in seen.refused.items()},
            "classes": images.classes,
            "images_sent": self.images_sent - sent,
            "cache_hits": self.cache_hits - hits,
            "cost_usd": None if cost is None else round((self.cost_usd or 0) - cost, 12),
        }

    @torch.no_grad()
    def logits(self, seen: Observation) -> Tensor:
        """Calibrated class logits."""
        readout, record = self.adapter.readout, self.adapter.manifest.provider
        if self._connection is None or record is None:
            return readout(torch.zeros(len(seen.features), len(readout.score_weight)), seen.features)
        return readout(record.space(seen.replies), seen.features)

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
            join([part.replies for part in parts if len(part.replies)] or [parts[0].replies]),
            {size * n + row: cause for n, part in enumerate(parts) for row, cause in part.refused.items()},
        )

    def observe(
        self, batches: Iterable[ImageBatch], *, partial: bool = False
    ) -> Generator[Observation, None, None]:
        """If `partial`, a batch that the cap does not cover is answered as far as it does."""
        if self._connection:
            batches = self._connection.announcing(batches)
        if self._connection is None or not self._connection.info.remote:
            for batch in batches:
                yield self._ask(batch, *self._prepare(batch.pixels), partial)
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
                prompted, features = zip(*(part.result() for part in parts), strict=True)
                yield self._ask(batch, torch.cat(prompted), torch.cat(features), partial)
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

    def _ask(self, batch: ImageBatch, prompted: Tensor, features: Tensor, partial: bool) -> Observation:
        if self._connection is None or not len(prompted):
            return Observation(batch, features, [], {})
        replies, rows, refused = self._connection.answer(prompted, partial=partial)
        return Observation(batch, features[rows], replies, refused)

    def _predictions(self, seen: Observation, abstain_below: float) -> Iterator[Prediction]:
        batch, classes = seen.batch, self.adapter.classes
        readable = [position for position in range(len(batch.names)) if position not in batch.errors]
        errors = batch.errors | {readable[row]: cause for row, cause in seen.refused.items()}
        answers = iter(self.logits(seen).softmax(1).tolist())
        for position, name in enumerate(batch.names):
            if position in errors:
                yield Prediction(name, None, None, errors[position])
            else:
                confidence = max(row := next(answers))
                label = classes[row.index(confidence)] if confidence >= abstain_below else None
                yield Prediction(name, label, confidence, probabilities=dict(zip(classes, row, strict=True)))


def answered(images: LabelledImages, refused: Mapping[int, str]) -> LabelledImages:
    """The images that are left to score."""
    if len(refused) == len(images):
        raise ProviderError(f"The provider refused every image to be scored: {refused[0]}")
    return images.take([row for row in range(len(images)) if row not in refused]) if refused else images
