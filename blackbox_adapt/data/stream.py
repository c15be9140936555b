"""Unlabelled images, a batch at a time, in constant memory."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sized
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..core.wording import printable
from ..errors import DataError, UsageError
from .folders import note_other_files, walk
from .listing import Item, raise_problems
from .manifests import manifest_images, read_manifest
from .objects import data_set_images, image_of, is_data_set, is_one_image, is_pair, is_path, named
from .pixels import Decoding, read_image
from .pixels.arrays import check_lone_array
from .pixels.depth import Depth
from .pool import map_images
from .tables import TABLE_SUFFIXES, as_table, is_frame


@dataclass
class ImageBatch:
    names: list[str]  # every input, in order
    errors: dict[int, str]  # position in `names` -> why it is unreadable
    pixels: torch.Tensor  # the others: uint8 N x size x size x 3


def stream_images(
    sources: Any,
    *,
    size: int,
    decoding: Decoding | None = None,
    depth: Depth | None = None,
    batch_size: int = 32,
    exact: bool = False,
) -> Generator[ImageBatch, None, None]:
    """Decode files, folders, manifests, images or data sets. A bad one is reported in its place.

    `decoding` is the adapter's; `depth` alone stands for the usual rules with that scale.
    `exact` decodes large JPEGs in full, as the user of an exported preprocessor would.
    """
    if size < 1 or batch_size < 1:
        raise UsageError(f"size and batch_size must be at least 1, not {size} and {batch_size}")
    rules = decoding or Decoding(depth)
    results = map_images(
        lambda source: read_image(source, size, rules, exact=exact).pixels,
        list_images(sources, []),
        batch_size,
    )
    with closing(results):
        while batch := list(islice(results, batch_size)):
            images = [result for _, result in batch if isinstance(result, torch.Tensor)]
            yield ImageBatch(
                names=[item.name for item, _ in batch],
                errors={
                    i: printable(str(result))
                    for i, (_, result) in enumerate(batch)
                    if isinstance(result, DataError)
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
    if isinstance(sources, np.ndarray | torch.Tensor) and is_one_image(sources):
        check_lone_array(sources)
    for position, image in enumerate(_flatten(sources, others, counting)):
        yield image if isinstance(image, Item) else named(image, position)


def _flatten(sources: Any, others: list[str], counting: bool) -> Iterator[Any]:
    if isinstance(sources, Item):
        yield sources
    elif is_path(sources):
        yield from _expand(Path(sources).expanduser(), others)
    elif is_one_image(sources):
        yield sources
    elif counting and isinstance(sources, Iterable) and not isinstance(sources, Sized):
        raise UsageError("a stream of images cannot be counted without using it up; pass a list")
    elif is_frame(sources) and (table := as_table(sources)):
        yield from manifest_images(table)
    elif is_data_set(sources):
        yield from data_set_images(sources)
    elif not isinstance(sources, Iterable):
        yield sources
    elif isinstance(sources, Mapping):
        image = image_of(sources) if sources.keys() != {"bytes", "path"} else sources
        yield from image if isinstance(image, list) and all(map(is_path, image)) else [image]
    elif isinstance(sources, list) and len(sources) > 4 and all(type(x) in (int, float) for x in sources):
        yield np.array(sources)  # one flattened image, and so one error
    else:
        for source in sources:
            yield from _flatten(source[0] if is_pair(source) else source, others, counting)


def _expand(path: Path, others: list[str]) -> Iterator[Any]:
    found = False
    try:
        if path.is_dir():
            images: Iterable[Any] = _folder_images(path, others)
        else:
            images = _table_images(path) if path.suffix.lower() in TABLE_SUFFIXES else [path]
        for image in images:
            found = True
            yield image
        if not found:
            raise DataError("holds no images")
    except (DataError, OSError) as error:
        yield Item(str(path), error)


def _folder_images(folder: Path, others: list[str]) -> Iterator[Item]:
    """Its image files, or if it has none, the images inside its Parquet files."""
    start, found = len(others), False
    for item in walk(folder, others):
        found = True
        yield item
    for name in [] if found else [name for name in others[start:] if name.lower().endswith(".parquet")]:
        others.remove(name)
        yield from _expand(Path(name), others)


def _table_images(path: Path) -> Iterator[Item]:
    table = read_manifest(path)
    yield from manifest_images(table)
    raise_problems(table.problems)
