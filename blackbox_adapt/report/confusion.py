"""The confusion matrix: a table while it can be read, else a picture and its largest errors."""

from collections.abc import Sequence
from typing import Any

import torch

from .pictures import data_uri

_LARGEST_TABLE = 20
_PAIRS = 15
_RIGHT, _WRONG = torch.tensor([30.0, 100, 200]), torch.tensor([210.0, 70, 30])


def confusion(matrix: list[list[int]], classes: Sequence[str]) -> dict[str, Any]:
    counts = torch.tensor(matrix)
    shares = counts / counts.sum(1, keepdim=True).clamp(min=1)
    size = len(classes)
    if size <= _LARGEST_TABLE:
        cells = [list(zip(*row, strict=True)) for row in zip(matrix, shares.tolist(), strict=True)]
        return {"rows": list(zip(classes, cells, strict=True))}
    diagonal = torch.eye(size, dtype=torch.bool)
    # The root keeps a rare error visible.
    colours = 255 + shares.sqrt()[..., None] * (torch.where(diagonal[..., None], _RIGHT, _WRONG) - 255)
    largest, places = counts.masked_fill(diagonal, 0).flatten().topk(_PAIRS)
    return {
        "picture": data_uri(colours.to(torch.uint8), largest=1000),
        "pairs": [
            (classes[place // size], classes[place % size], count)
            for count, place in zip(largest.tolist(), places.tolist(), strict=True)
            if count
        ],
    }
