"""Labelled images for fitting and scoring: drawn, decoded and checked before anything is spent."""

import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..core.wording import printable
from ..errors import DataError, UsageError
from .checks import check_classes, drop_seen, find_conflicts, match_test_classes, note_copies
from .listing import Item, Listing, clean, counted, raise_problems, some
from .loading import Loaded, check_room, digest, load, load_training
from .pixels import Decoding
from .pixels.depth import OutOfRange
from .sources import list_task, list_test

_CLASSES_NAMED, _SAMPLE = 30, 64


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

    def counts(self) -> dict[str, int]:
        """How many images each class has."""
        return dict(
            zip(self.classes, self.targets.bincount(minlength=len(self.classes)).tolist(), strict=True)
        )

    def describe(self) -> str:
        """The classes by name, so that a misread layout shows before anything is paid for."""
        named = some((f"{name} ({count:,})" for name, count in self.counts().items()), _CLASSES_NAMED)
        return printable(f"{counted(len(self), 'image')} in {len(self.classes):,} classes: {named}")

    def digests(self) -> list[str]:
        """A short fingerprint of each image's pixels."""
        return [digest(image) for image in self.pixels]


@dataclass
class Task:
    train: LabelledImages
    test: LabelledImages | None
    #: Chosen from the training images alone. Whatever reads images for this task later needs it.
    decoding: Decoding
    notes: list[str]
    #: The training rows whose label is blank, not yet decoded. `stream_images` takes any part of the list.
    unlabelled: list[Item] = field(default_factory=list)


def load_task(
    data: Any,
    test: Any = None,
    *,
    size: int,
    shots: int | None = None,
    seed: int = 0,
    rules: Decoding | None = None,
) -> Task:
    """Draw `shots` images a class (default: all) and load them with the test images.

    The training images choose the depth, and the order of the grounds, of `rules` (default: the usual).
    Raises one DataError that lists every problem in both.
    """
    if shots is not None and shots < 1:
        raise UsageError(f"shots must be at least 1, not {shots}")
    pool, held_out = list_task(data, test)
    given = held_out or Listing()
    notes, problems = pool.notes + given.notes, pool.problems + given.problems

    classes = check_classes(pool, problems)
    drawn = _draw(pool.items, classes, shots or pool.default_shots, seed, notes)
    to_score = match_test_classes(given, classes, notes, problems)
    check_room(len(drawn) + len(to_score), size, problems)
    train, decoding = load_training(drawn, size, rules or Decoding(), problems)
    scored = load(to_score, size, decoding)
    _leave_out_of_range(scored, notes)
    raise_problems(problems + train.problems() + scored.problems() + _conflicts(train, scored))

    notes += train.notes() + note_copies(drawn, train.digests)
    kept = drop_seen(to_score, scored.digests, set(train.digests), notes)
    if held_out and not kept:
        notes.append("No test image is left to score")
    return Task(
        train=_labelled(train, range(len(drawn)), classes),
        test=_labelled(scored, kept, classes) if kept else None,
        decoding=decoding,
        notes=_tidy(notes),
        unlabelled=pool.unlabelled,
    )


def load_unlabelled_task(classes: list[str], items: list[Item], test: Any, *, size: int) -> Task:
    """A task with no training image. A sample of the unlabelled `items` chooses how to decode."""
    problems: list[str] = []
    sample, decoding = load_training(items[:: max(1, len(items) // _SAMPLE)], size, Decoding(), problems)
    raise_problems(problems + (sample.problems() if len(sample.errors) == len(sample.items) else []))
    scored, notes = (
        (None, []) if test is None else load_labelled(test, classes=classes, size=size, decoding=decoding)
    )
    return Task(_labelled(sample, [], classes), scored, decoding, notes, items)


def load_labelled(
    data: Any,
    *,
    classes: Sequence[str],
    size: int,
    decoding: Decoding | None = None,
    exclude: Collection[str] = (),
) -> tuple[LabelledImages, list[str]]:
    """Images to score an adapter on, without those whose digests are in `exclude`, and notes."""
    listing = list_test(data)
    notes, problems = listing.notes, listing.problems
    items = match_test_classes(listing, classes, notes, problems)
    check_room(len(items), size, problems)
    loaded = load(items, size, decoding or Decoding())
    raise_problems(problems + loaded.problems() + _conflicts(loaded))
    kept = drop_seen(items, loaded.digests, set(exclude), notes)
    if not kept:
        raise DataError("every image was used in training, so none is left to score; give other images")
    return _labelled(loaded, kept, classes), _tidy(notes)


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
        notes.append(f"These classes have fewer than {shots} images, so all are used: {some(short, 20)}")
    return drawn


def _leave_out_of_range(test: Loaded, notes: list[str]) -> None:
    """The adapter will not answer for such images either, and they must not change or stop its fit."""
    if rows := sorted(row for row, error in test.errors.items() if isinstance(error, OutOfRange)):
        names = some((test.items[row].name for row in rows), 3)
        notes.append(
            f"Left out {counted(len(rows), 'test image')} outside the training images' range: {names}. "
            f"For the first, {test.errors[rows[0]]}"
        )
        test.errors = {row: error for row, error in test.errors.items() if not isinstance(error, OutOfRange)}


def _conflicts(*parts: Loaded) -> list[str]:
    digests = [each for part in parts for each in part.digests]

    def is_blank(wanted: str) -> bool:
        image = next(part.pixels[part.digests.index(wanted)] for part in parts if wanted in part.digests)
        return bool((image == image[0, 0]).all())

    return find_conflicts([item for part in parts for item in part.items], digests, is_blank)


def _labelled(loaded: Loaded, rows: Sequence[int], classes: Sequence[str]) -> LabelledImages:
    index, items = {name: i for i, name in enumerate(classes)}, loaded.items
    return LabelledImages(
        pixels=loaded.pixels if len(rows) == len(items) else loaded.pixels[list(rows)],
        targets=torch.tensor([index[items[row].label] for row in rows], dtype=torch.int64),
        names=[items[row].name for row in rows],
        classes=list(classes),
    )


def _tidy(notes: list[str]) -> list[str]:
    return [printable(note) for note in dict.fromkeys(notes)]
