"""Batches of images -> class logits, keeping a remote provider busy."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import torch
from torch import Tensor

from ..data import ImageBatch
from ..encoders import Encoder
from ..errors import AdapterError
from ..prompts import Prompt
from ..query.layer import QueryLayer
from ..readouts.readout import Readout
from .files import ProviderRecord
from .preprocessor import apply_prompt

#: Ctrl-C waits for the images that the other thread has in hand, so it gets a batch in parts. Smaller ones
#: would group images otherwise than a fit's encoder did, and another rounding is another image to pay for.
_PART = 64
#: Several batches are in memory at once.
_BATCH_PIXELS = 1024 * 224**2


@dataclass
class Classifier:
    """An adapter's parts at work. `layer` is None if no provider is called. Close it after use."""

    prompt: Prompt
    encoder: Encoder
    readout: Readout
    record: ProviderRecord | None
    layer: QueryLayer | None

    def __post_init__(self) -> None:
        self._pool = ThreadPoolExecutor(1, "bbadapt-prepare")

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def batch_size(self, side: int) -> int:
        """Enough to keep every request slot busy for several rounds, in whole parts."""
        if self.layer is None:
            return _PART
        info = self.layer.provider.info
        wanted = min(4 * info.max_batch * info.max_concurrency, _BATCH_PIXELS // max(side, 224) ** 2)
        return _PART * max(1, wanted // _PART)

    def classify(self, batches: Iterable[ImageBatch]) -> Iterator[tuple[ImageBatch, Tensor, dict[int, str]]]:
        """Each batch, the logits of the images that the provider answered, and why it refused the others."""
        if self.layer is None or not self.layer.provider.info.remote:
            for batch in batches:
                yield batch, *self._read(*self._prepare(batch.pixels))
            return
        # While the provider answers one batch, the next is prepared. Nothing is sent ahead of the reader.
        started = map(self._start, batches)
        following = next(started, None)
        while following:
            (batch, parts), following = following, next(started, None)
            prompted, features = zip(*(part.result() for part in parts), strict=True)
            yield batch, *self._read(torch.cat(prompted), torch.cat(features))

    def _start(self, batch: ImageBatch) -> tuple[ImageBatch, list[Future[tuple[Tensor, Tensor]]]]:
        return batch, [self._pool.submit(self._prepare, part) for part in batch.pixels.split(_PART)]

    @torch.no_grad()
    def _prepare(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The images to send, and the features of the originals."""
        features = self.encoder.extract(pixels, exact=self.prompt.reads_features)
        if self.layer is None:
            return pixels, features
        device = self.layer.provider.info.device
        return apply_prompt(self.prompt, pixels, self.prompt.context(features), device), features

    @torch.no_grad()
    def _read(self, prompted: Tensor, features: Tensor) -> tuple[Tensor, dict[int, str]]:
        layer, record = self.layer, self.record
        if layer is None or record is None or not len(prompted):
            return self.readout(torch.zeros(len(prompted), len(self.readout.score_weight)), features), {}
        replies, rows, refused = layer.answer(prompted, account="score")
        # Another deployment numbers its versions in its own way.
        same_host = layer.provider.info.host == record.host
        if same_host and record.version and layer.version not in (None, record.version):
            raise AdapterError(
                f"This adapter was fitted to model version {record.version}, and the provider now answers "
                f"with {layer.version}. Fit again with --fresh."
            )
        return self.readout(record.space(replies), features[rows]), refused
