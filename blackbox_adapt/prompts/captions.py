"""Writing the local head's guess on the image, for providers that read text."""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from ..settings import Settings
from .base import PromptShape
from .gated import GatedPrompt

CAPTION_SHAPE = (112, 224)
_MARGIN = 8
#: A threshold that no probability reaches.
NEVER = 2.0


class CaptionPrompt(GatedPrompt):
    """A caption across the middle of each image of which the gate is sure enough.

    Nothing is trained. The corrections stay neutral, except in adapters that were stored with some.
    """

    captions: Tensor
    caption_threshold: Tensor

    def __init__(self, settings: Settings, shape: PromptShape) -> None:
        super().__init__(settings, shape)
        self.requires_grad_(False)
        self.register_buffer("captions", torch.zeros(shape.classes, *CAPTION_SHAPE, dtype=torch.uint8))
        self.register_buffer("caption_threshold", torch.tensor(NEVER))

    def render(self, code: Tensor, images: Tensor, context: Tensor) -> Tensor:
        corrected = super().render(code, images, context)
        size = images.shape[-1]
        top = size // 4
        captions = self.captions[context.argmax(1)][:, None] / 255
        band = F.interpolate(captions, size=(size - 2 * top, size), mode="bilinear").expand(-1, 3, -1, -1)
        captioned = torch.cat([corrected[:, :, :top], band, corrected[:, :, size - top :]], 2)
        sure = context.amax(1) >= self.caption_threshold
        return torch.where(sure[:, None, None, None], captioned, corrected)


def draw_captions(texts: Sequence[str]) -> Tensor:
    """One uint8 caption for each class text: the words that set it apart, black on white."""
    return torch.from_numpy(np.stack([_draw(words) for words in distinguishing_words(texts)]))


def distinguishing_words(texts: Sequence[str]) -> list[str]:
    words = [text.split() for text in texts]
    # Every text keeps at least one word.
    start = _shared([each[:-1] for each in words])
    end = _shared([each[:start:-1] for each in words])
    return [" ".join(each[start : len(each) - end]).strip('".') for each in words]


def _shared(lists: list[list[str]]) -> int:
    """How many words they all begin with."""
    return len(list(takewhile(lambda column: len(set(column)) == 1, zip(*lists, strict=False))))


def _draw(text: str) -> np.ndarray:
    height, width = CAPTION_SHAPE
    largest = height - _MARGIN
    length = ImageFont.load_default(largest).getlength(text)
    font = ImageFont.load_default(max(8, int(largest * min(1, (width - _MARGIN) / max(length, 1)))))
    picture = Image.new("L", (width, height), 255)
    ImageDraw.Draw(picture).text((width / 2, height / 2), text, fill=0, font=font, anchor="mm")
    return np.asarray(picture)
