"""Class names drawn as pictures, for providers that read text in an image."""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

CAPTION_SHAPE = (112, 224)
_MARGIN = 8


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
