"""What passes between a Predictor's two halves: the local one, and the one that asks the provider."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from torch import Tensor

from ..core.scores import Replies
from ..data import ImageBatch, LabelledImages
from ..errors import ProviderError

_SMALLEST_SLICE = 16


@dataclass(frozen=True)
class Prepared:
    """A batch whose pixels are the ones to send, with the features of its readable images. It pickles."""

    batch: ImageBatch
    features: Tensor

    def slice(self, start: int, stop: int) -> Prepared:
        """By position among the batch's names."""
        batch = self.batch
        rows = slice(*(end - sum(position < end for position in batch.errors) for end in (start, stop)))
        errors = {
            position - start: cause for position, cause in batch.errors.items() if start <= position < stop
        }
        return Prepared(ImageBatch(batch.names[start:stop], errors, batch.pixels[rows]), self.features[rows])


@dataclass(frozen=True)
class Observation:
    """What the encoder and the provider made of a batch's readable images, less those that were `refused`."""

    batch: ImageBatch
    features: Tensor
    #: Which rows of `features` were sent, and the replies to those.
    sent: Tensor
    replies: Replies
    #: By row of the batch's pixels.
    refused: dict[int, str]
    #: The rows that would have been sent but for an outage.
    fallbacks: frozenset[int] = frozenset()


def in_growing_slices(batches: Iterable[Prepared]) -> Iterator[Prepared]:
    """Each is a quarter of what came before, so that first rows come early and a long job has full batches.

    They do not follow the clock, because the size of a batch changes the last digits of its probabilities.
    """
    done = 0
    for prepared in batches:
        start, count = 0, len(prepared.batch.names)
        while start < count:
            stop = min(count, start + max(_SMALLEST_SLICE, done // 4))
            yield prepared.slice(start, stop)
            start, done = stop, done + stop - start


def answered(images: LabelledImages, refused: Mapping[int, str]) -> LabelledImages:
    """The images that are left to score."""
    if len(refused) == len(images):
        raise ProviderError(f"The provider refused every image to be scored: {refused[0]}")
    return images.take([row for row in range(len(images)) if row not in refused]) if refused else images
