"""Labelled images for fitting and scoring: drawn, decoded and checked before anything is spent."""

import hashlib
import random
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from ..errors import DataError, UsageError
from .checks import check_classes, drop_seen, find_conflicts, match_test_classes, note_copies
from .decode import decode, render
from .depth import Depth, Span, choose_depth, span_of
from .folders import Split
from .listing import Item, Listing, clean, counted, raise_problems, some
from .pool import map_images
from .sources import has_test_split, list_labelled

MAX_LOADED_BYTES = 8 * 2**30


@dataclass
class LabelledImages:
    pixels: torch.Tensor  # uint8 N x size x size x 3
    targets: torch.Tensor  # int64 N, indices into `classes`
    names: list[str]
    classes: list[str]

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: list[int]) -> "LabelledImages":
        names = [self.names[row] for row in rows]
        return LabelledImages(self.pixels[rows], self.targets[rows], names, self.classes)

    def digests(self) -> list[str]:
        """A short fingerprint of each image's pixels."""
        return _digests(self.pixels)


@dataclass
class Task:
    train: LabelledImages
    test: LabelledImages | None
    depth: Depth | None
    notes: list[str]
    #: The training rows whose label is blank, not yet decoded. `stream_images` takes any part of the list.
    unlabelled: list[Item] = field(default_factory=list)


def load_task(data: Any, test: Any = None, *, size: int, shots: int | None = None, seed: int = 0) -> Task:
    """Draw `shots` images a class (default: all) and load them with the test images.

    Raises one DataError that lists every problem in both.
    """
    if shots is not None and shots < 1:
        raise UsageError(f"shots must be at least 1, not {shots}")
    if test is None and has_test_split(data):
        test = data
    pool = _list(data, "train")
    held_out = Listing() if test is None else _list(test, "test")
    notes, problems = pool.notes + held_out.notes, pool.problems + held_out.problems

    classes = check_classes(pool, problems)
    drawn = _draw(pool.items, classes, shots or pool.default_shots, seed, notes)
    items = drawn + match_test_classes(held_out, classes, notes, problems)
    pixels, digests, depth = _load(items, size, None, problems, find_depth=True)
    problems += find_conflicts(items, digests)
    raise_problems(problems)

    count = len(drawn)
    notes += note_copies(drawn, digests[:count])
    train = _labelled(pixels[:count], drawn, range(count), classes)
    kept = drop_seen(items[count:], digests[count:], set(digests[:count]), notes)
    if test is not None and not kept:
        notes.append("No test image is left to score")
    scored = _labelled(pixels[count:], items[count:], kept, classes) if kept else None
    return Task(train, scored, depth, notes, pool.unlabelled)


def load_labelled(
    data: Any, *, classes: Sequence[str], size: int, depth: Depth | None, exclude: Collection[str] = ()
) -> tuple[LabelledImages, list[str]]:
    """Images to score an adapter on, without those whose digests are in `exclude`, and notes."""
    listing = _list(data, "test")
    notes, problems = listing.notes, listing.problems
    items = match_test_classes(listing, classes, notes, problems)
    pixels, digests, _ = _load(items, size, depth, problems)
    raise_problems(problems + find_conflicts(items, digests))
    kept = drop_seen(items, digests, set(exclude), notes)
    if not kept:
        raise DataError("every image was used in training, so none is left to score; give other images")
    return _labelled(pixels, items, kept, classes), notes


def _list(data: Any, split: Split) -> Listing:
    try:
        listing = list_labelled(data, split)
    except (DataError, OSError) as error:
        return Listing(problems=[str(error)])
    if not listing.items and not listing.problems:
        listing.problems.append(
            f"{data if isinstance(data, str | Path) else f'the {split} data'} has no images"
        )
    return listing


def _draw(
    items: list[Item], classes: list[str], shots: int | None, seed: int, notes: list[str]
) -> list[Item]:
    """Each class has a draw of its own, and more shots only add to it."""
    if all(isinstance(item.source, str) for item in items):
        items = sorted(items, key=lambda item: (clean(item.name), item.name))
    members: dict[str, list[Item]] = {name: [] for name in classes}
    for item in items:
        members[item.label].append(item)
    drawn, short = [], []
    for name, group in members.items():
        rng = random.Random(f"{seed} {name}".encode(errors="ignore"))
        ranks = [rng.random() for _ in group]  # the one method that Python keeps stable across versions
        chosen = sorted(range(len(group)), key=ranks.__getitem__)[:shots]
        drawn += [group[index] for index in sorted(chosen)]
        if shots and len(group) < shots:
            short.append(f"{name} ({len(group)})")
    if short:
        notes.append(f"Classes with fewer than {shots} images, all of them used: {some(short, 20)}")
    return drawn


def _load(
    items: list[Item], size: int, depth: Depth | None, problems: list[str], find_depth: bool = False
) -> tuple[torch.Tensor, list[str], Depth | None]:
    """The pixels, their digests (empty for an unreadable image) and the scale used."""
    if size < 1:
        raise UsageError(f"size must be at least 1, not {size}")
    if len(items) * size * size * 3 > MAX_LOADED_BYTES:
        limit = f"the limit of {MAX_LOADED_BYTES >> 30} GiB in memory"
        fix = "use fewer shots, fewer test images or a smaller size"
        raise_problems([*problems, f"{counted(len(items), 'image')} of size {size} pass {limit}; {fix}"])
    pixels = torch.empty((len(items), size, size, 3), dtype=torch.uint8)
    digests = [""] * len(items)
    spans: dict[int, Span] = {}

    def read(source: Any) -> torch.Tensor | Span:
        raster = decode(source, size)
        return span_of(raster.samples) if raster.deep and find_depth else render(raster, size, depth)

    def fill(rows: Sequence[int]) -> None:
        for row, (item, result) in zip(rows, map_images(read, (items[row] for row in rows)), strict=True):
            if isinstance(result, DataError):
                problems.append(f"{item.name}: {result}")
            elif isinstance(result, Span):
                spans[row] = result
            else:
                pixels[row] = result
                digests[row] = _digests([result])[0]

    fill(range(len(items)))
    if spans:
        # Deep images are read again once their common scale is known; keeping them could fill the memory.
        depth, find_depth = choose_depth(spans.values()), False
        fill(list(spans))
    return pixels, digests, depth


def _labelled(
    pixels: torch.Tensor, items: list[Item], rows: Sequence[int], classes: Sequence[str]
) -> LabelledImages:
    index = {name: i for i, name in enumerate(classes)}
    return LabelledImages(
        pixels=pixels if len(rows) == len(items) else pixels[list(rows)],
        targets=torch.tensor([index[items[row].label] for row in rows], dtype=torch.int64),
        names=[items[row].name for row in rows],
        classes=list(classes),
    )


def _digests(images: Iterable[torch.Tensor]) -> list[str]:
    return [hashlib.sha256(image.numpy(force=True).tobytes()).hexdigest()[:16] for image in images]
