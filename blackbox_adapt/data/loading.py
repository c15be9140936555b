"""Decoding labelled images into memory, and choosing from the training images how to decode."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..errors import DataError, UsageError
from .listing import Deferred, Item, counted, raise_problems, some
from .pixels import Decoding, Rendered, read_image, survey_image
from .pixels.arrays import check_scale
from .pixels.depth import Span, choose_depth, scale_of
from .pixels.render import Traits, ground_for
from .pool import map_images

MAX_LOADED_BYTES = 8 * 2**30


@dataclass
class Loaded:
    items: Sequence[Item]
    pixels: torch.Tensor  # uint8 N x size x size x 3
    digests: list[str]  # empty for an image that has an error
    errors: dict[int, DataError] = field(default_factory=dict)
    traits: dict[int, Traits] = field(default_factory=dict)

    def problems(self) -> list[str]:
        return [f"{self.items[row].name}: {error}" for row, error in sorted(self.errors.items())]

    def notes(self) -> list[str]:
        names = [self.items[row].name for row, traits in sorted(self.traits.items()) if traits.unused_bands]
        if not names:
            return []
        return [
            f"Only three bands, or the first of two, are used in {counted(len(names), 'image')} with more: "
            + some(names, 3)
        ]

    def fill(self, rows: Iterable[int], read: Callable[[Any], Rendered]) -> None:
        # A data set or a Parquet file is much faster to read from front to back.
        rows = sorted(rows, key=lambda row: _position(self.items[row]))
        for row, (_, result) in zip(rows, map_images(read, (self.items[row] for row in rows)), strict=True):
            if isinstance(result, DataError):
                self.errors[row], self.digests[row] = result, ""
            else:
                self.pixels[row], self.traits[row] = result
                self.digests[row] = digest(result.pixels)


def digest(image: torch.Tensor) -> str:
    return hashlib.sha256(image.numpy(force=True).tobytes()).hexdigest()[:16]


def check_room(count: int, size: int, problems: list[str]) -> None:
    if size < 1:
        raise UsageError(f"size must be at least 1, not {size}")
    if count * size * size * 3 > MAX_LOADED_BYTES:
        limit = f"the limit of {MAX_LOADED_BYTES >> 30} GiB in memory"
        fix = "use fewer shots, fewer test images or a smaller size"
        raise_problems([*problems, f"{counted(count, 'image')} of size {size} would exceed {limit}; {fix}"])


def load(items: Sequence[Item], size: int, decoding: Decoding) -> Loaded:
    loaded = _empty(items, size)
    loaded.fill(range(len(items)), lambda source: read_image(source, size, decoding))
    return loaded


def load_training(
    items: Sequence[Item], size: int, alone: Decoding, problems: list[str]
) -> tuple[Loaded, Decoding]:
    """Each image is first read as `alone` says, and again if the choice for all of them differs."""
    loaded = _empty(items, size)
    loaded.fill(range(len(items)), lambda source: survey_image(source, size, alone))
    seen = loaded.traits.values()
    hidden = Counter(ground for traits in seen for ground in traits.lost_on or ())
    decoding = replace(
        alone,
        depth=choose_depth(traits.span for traits in seen if traits.span),
        grounds=tuple(sorted(alone.grounds, key=hidden.__getitem__)),
    )
    try:
        _check_arrays([traits.span for traits in seen if traits.from_array and traits.span])
    except DataError as error:
        problems.append(f"the training images' {error}")
        return loaded, decoding
    changed = [
        row for row, each in loaded.traits.items() if _treatment(each, alone) != _treatment(each, decoding)
    ]
    loaded.fill(changed, lambda source: read_image(source, size, decoding))
    return loaded, decoding


def _check_arrays(spans: list[Span]) -> None:
    """Together, images from -1 to 1 show their scale, which is then stored like any other."""
    if floats := [span for span in spans if span.kind == "float"]:
        whole = Span("float", min(span.low for span in floats), max(span.high for span in floats))
        scale = scale_of(whole, None)
        if scale[0] < 0 and scale != [-1, 1]:
            check_scale(whole, None)


def _treatment(traits: Traits, decoding: Decoding) -> tuple[list[float] | None, int | None]:
    scale = scale_of(traits.span, decoding.depth) if traits.span else None
    return scale, None if traits.lost_on is None else ground_for(traits.lost_on, decoding.grounds)


def _empty(items: Sequence[Item], size: int) -> Loaded:
    return Loaded(items, torch.empty((len(items), size, size, 3), dtype=torch.uint8), [""] * len(items))


def _position(item: Item) -> tuple[int, int]:
    return (id(item.source.fetch), item.source.index) if isinstance(item.source, Deferred) else (0, 0)
