"""Unlabelled images, a batch at a time, in constant memory."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sized
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from ..errors import DataError, UsageError
from .decode import decode, render
from .depth import Depth
from .folders import note_other_files, walk
from .listing import Item
from .manifests import MANIFEST_SUFFIXES, manifest_images
from .objects import data_set_images, image_of, is_data_set, is_one_image, is_pair, is_path, named
from .pool import map_images


@dataclass
class ImageBatch:
    names: list[str]  # every input, in order
    errors: dict[int, str]  # position in `names` -> why it is unreadable
    pixels: torch.Tensor  # the others: uint8 N x size x size x 3


def stream_images(
    sources: Any, *, size: int, depth: Depth | None, batch_size: int = 32, exact: bool = False
) -> Generator[ImageBatch, None, None]:
    """Decode files, folders, manifests, images or data sets. A bad one is reported in its place.

    `exact` decodes large JPEGs in full, as the user of an exported preprocessor would.
    """
    if size < 1 or batch_size < 1:
        raise UsageError(f"size and batch_size must be at least 1, not {size} and {batch_size}")
    results = map_images(
        lambda source: render(decode(source, size, exact=exact), size, depth),
        list_images(sources, []),
        batch_size,
    )
    with closing(results):
        while batch := list(islice(results, batch_size)):
            images = [result for _, result in batch if isinstance(result, torch.Tensor)]
            yield ImageBatch(
                names=[item.name for item, _ in batch],
                errors={
                    i: str(result) for i, (_, result) in enumerate(batch) if isinstance(result, DataError)
                },
                pixels=torch.stack(images) if images else torch.empty((0, size, size, 3), dtype=torch.uint8),
            )


def count_images(sources: Any, notes: list[str] | None = None) -> int:
    """How many names `stream_images` will give. A line about files that it skips is added to `notes`."""
    others: list[str] = []
    count = sum(1 for _ in list_images(sources, others, counting=True))
    if notes is not None:
        notes += note_other_files(others)
    return count


def find_images(sources: Any, notes: list[str] | None = None) -> list[Item]:
    """What `stream_images` would read, not yet decoded. It takes any part of the list."""
    others: list[str] = []
    items = list(list_images(sources, others))
    if notes is not None:
        notes += note_other_files(others)
    return items


def list_images(sources: Any, others: list[str], counting: bool = False) -> Iterator[Item]:
    for position, image in enumerate(_flatten(sources, others, counting)):
        yield image if isinstance(image, Item) else named(image, position)


def _flatten(sources: Any, others: list[str], counting: bool) -> Iterator[Any]:
    if counting and isinstance(sources, Iterable) and not isinstance(sources, Sized):
        raise UsageError("a stream of images cannot be counted without using it up; pass a list")
    if isinstance(sources, Item):
        yield sources
    elif is_path(sources):
        yield from _expand(Path(sources).expanduser(), others)
    elif is_data_set(sources):
        yield from data_set_images(sources)
    elif is_one_image(sources) or not isinstance(sources, Iterable):
        yield sources
    elif isinstance(sources, Mapping):
        yield image_of(sources)
    else:
        for source in sources:
            yield from _flatten(source[0] if is_pair(source) else source, others, counting)


def _expand(path: Path, others: list[str]) -> Iterator[Any]:
    found = False
    try:
        if path.is_dir():
            images: Iterable[Any] = walk(path, others)
        else:
            images = manifest_images(path) if path.suffix.lower() in MANIFEST_SUFFIXES else [path]
        for image in images:
            found = True
            yield image
        if not found:
            raise DataError("holds no images")
    except (DataError, OSError) as error:
        yield Item(str(path), error)
