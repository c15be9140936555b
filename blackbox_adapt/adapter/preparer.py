"""The half of a Predictor that needs no provider: decode, correct, encode and prompt."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..data import ImageBatch, stream_images
from ..provider import ProviderInfo
from .prepared import Prepared
from .preprocessor import apply_prompt

if TYPE_CHECKING:
    from .adapter import Adapter

#: Ctrl-C waits for the images that the other thread has in hand, so it gets a batch in parts. Smaller ones
#: would group images otherwise than a fit's encoder did, and another rounding is another image to pay for.
_PART = 64
#: Several batches are in memory at once.
_BATCH_PIXELS = 1024 * 224**2


@dataclass(frozen=True)
class Preparer:
    adapter: Adapter
    #: Of the provider that the images are for; None if none is sent.
    info: ProviderInfo | None

    @property
    def batch_size(self) -> int:
        """Enough to keep every request slot busy for several rounds, in whole parts."""
        if self.info is None:
            return _PART
        side = max(self.adapter.manifest.size, 224)
        wanted = min(4 * self.info.max_batch * self.info.max_concurrency, _BATCH_PIXELS // side**2)
        return _PART * max(1, wanted // _PART)

    def stream(self, images: Any) -> Generator[Prepared, None, None]:
        """Files, folders, PIL images or arrays, a batch at a time."""
        manifest = self.adapter.manifest
        batches = stream_images(
            images, size=manifest.size, decoding=manifest.decoding, batch_size=self.batch_size
        )
        with closing(batches):
            yield from self.prepare(batches)

    def prepare(self, batches: Iterable[ImageBatch]) -> Generator[Prepared, None, None]:
        if self.info is None or not self.info.remote:
            for batch in batches:
                yield _joined(batch, [self._prepare(batch.pixels)])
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
                yield _joined(batch, [part.result() for part in parts])
        finally:
            pool.shutdown(cancel_futures=True)

    def describe(self, pixels: Tensor) -> Tensor:
        """The encoder's features; exact if they shape the prompt, and so the image that is paid for."""
        return self.adapter.encoder.extract(pixels, exact=self.adapter.prompt.reads_features)

    @torch.no_grad()
    def _prepare(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The images to send, and the features of the corrected ones."""
        pixels = self.adapter.correction(pixels)
        features, prompt = self.describe(pixels), self.adapter.prompt
        if self.info is None:
            return pixels, features
        return apply_prompt(prompt, pixels, prompt.context(features), self.info.device), features


def _joined(batch: ImageBatch, parts: list[tuple[Tensor, Tensor]]) -> Prepared:
    prompted, features = map(torch.cat, zip(*parts, strict=True))
    return Prepared(replace(batch, pixels=prompted), features)
