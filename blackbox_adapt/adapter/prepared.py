"""What passes between a Predictor's two halves: the local one, and the one that asks the provider."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from ..core.scores import Replies
from ..data import ImageBatch, LabelledImages
from ..errors import ProviderError


@dataclass(frozen=True)
class Prepared:
    """A batch whose pixels are the ones to send, with the features of its readable images. It pickles."""

    batch: ImageBatch
    features: Tensor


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


def answered(images: LabelledImages, refused: Mapping[int, str]) -> LabelledImages:
    """The images that are left to score."""
    if len(refused) == len(images):
        raise ProviderError(f"The provider refused every image to be scored: {refused[0]}")
    return images.take([row for row in range(len(images)) if row not in refused]) if refused else images
