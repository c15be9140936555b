"""Images on the wire, and labelled scores off it."""

from __future__ import annotations

import io
import math
import zlib
from base64 import b64encode
from collections.abc import Iterable
from typing import TYPE_CHECKING

from blackbox_adapt.errors import ProviderError

if TYPE_CHECKING:
    from torch import Tensor


def png(image: Tensor) -> bytes:
    """Lossless, since JPEG would erase a small prompt; barely compressed, since time matters more."""
    from PIL import Image

    buffer = io.BytesIO()
    Image.fromarray(image.cpu().numpy()).save(buffer, "PNG", compress_level=1, compress_type=zlib.Z_RLE)
    return buffer.getvalue()


def png_base64(image: Tensor) -> str:
    return b64encode(png(image)).decode()


def check_size(size: int, limit: int | None) -> None:
    """Refuse what the service would refuse; the SDKs send anything."""
    if limit is not None and size > limit:
        raise ProviderError(f"A request of {size:,} bytes is over the limit of {limit:,}. Lower --size.")


def by_label(pairs: Iterable[tuple[str, float]], scale: float = 1) -> dict[str, float]:
    """Detectors name a label once for each object; its best score stands for it."""
    scores: dict[str, float] = {}
    for label, score in pairs:
        # NaN is kept, so that the query layer can refuse the reply.
        if label not in scores or score / scale > scores[label] or math.isnan(score):
            scores[label] = score / scale
    return scores
