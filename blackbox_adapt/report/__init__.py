"""The self-contained page that each fit writes."""

from pathlib import Path

from torch import Tensor

from ..adapter import Adapter
from ..data import LabelledImages


def write_report(
    path: Path, adapter: Adapter, images: LabelledImages, logits: Tensor | None, command: str | None
) -> None:
    pass
