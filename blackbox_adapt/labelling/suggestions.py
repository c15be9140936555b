"""`suggest`: from many images without labels to the few that are most worth labelling."""

import hashlib
import logging
import os
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.wording import printable
from ..data import Item, find_images, stream_images
from ..data.listing import counted, raise_problems, some
from ..data.objects import is_path
from ..data.sources import list_task
from ..encoders import Encoder, EncoderSpec, load_encoder
from ..encoders.cache import cached_features
from ..errors import DataError, UsageError
from ..fitting.randomness import seeded
from ..methods import METHODS
from .coverage import cover
from .manifest import check_out, write_manifest

log = logging.getLogger("blackbox_adapt")

#: The sample's similarities are held in memory, which takes 400 MB at this size.
MOST_SAMPLED = 10_000
#: The default sample is so many images for each suggestion, and no fewer than `_LEAST_SAMPLED`.
_SAMPLED_FOR_EACH, _LEAST_SAMPLED = 5, 2_000
_MOST_LABELLED = 2_000
_SIZE, _BATCH = 224, 64
#: The images that an encoder without pretraining learns from.
_LEARNED_FROM = 256


@dataclass(frozen=True)
class Suggestion:
    #: The path of a file, or "image 7" for one in memory.
    name: str
    #: Its position among the images that were given, with folders and manifests spelled out.
    index: int


def suggest(
    images: Any,
    count: int,
    *,
    data: Any = None,
    out: str | Path | None = None,
    merge: bool = False,
    encoder: str | None = None,
    sample: int | None = None,
    seed: int = 0,
    on_progress: Callable[[int, int], None] | None = None,
) -> list[Suggestion]:
    """The `count` images that are most worth labelling, best first. It calls no provider.

    `images` are files, folders, manifests, arrays or a data set, as for `Adapter.predict`.

    Keywords:
        data: What is labelled already, in any form that `fit` takes. Suggestions cover what it does not.
        out: A CSV file to write them to, with blank labels, for `fit` to read once they are filled in.
        merge: Also list the training images of `data` there, with their labels.
        encoder: The local model that compares the images, as for `fit`.
        sample: The most images to look at, drawn at random. It bounds the time and the memory.
        seed: The seed for drawing that sample.
        on_progress: Called with the number of images looked at so far, and their total.
    """
    sample = _sample_size(count, sample)
    if encoder == "none":
        raise UsageError("Suggesting needs an encoder. To avoid a download, use --encoder pca or scratch.")
    if merge and (data is None or out is None):
        raise UsageError("--merge copies the labels of --data into --out, so it needs both.")
    if out is not None:
        check_out(out := Path(out).expanduser())
    notes: list[str] = []
    items, (labelled, tests) = find_images(images, notes), _labelled(data)
    if out is not None and not all(_is_listable(item) for item in chain(items, labelled if merge else ())):
        raise UsageError(
            "Some of these images are not files, so a CSV file cannot list them. Leave out `out`."
        )
    # A path that is mistyped must not hide among the files that the sample passes over.
    paths = filter(is_path, images if isinstance(images, list | tuple) else [images])
    raise_problems(
        [f"{path}: no such file or folder" for path in paths if not Path(path).expanduser().exists()]
    )

    draw = random.Random(seed)
    drawn = list(islice(_unlabelled(items, labelled + tests, draw), sample + 1))
    if len(drawn) > sample:
        notes.append(f"Looked at a random {sample:,} of the {len(items):,} images. --sample sets how many.")
    if not (drawn := drawn[:sample]):
        raise DataError("There is nothing to suggest: no unlabelled image was found.")
    known = _some_of_each_class(labelled, draw)
    looked_at = known + [items[index] for index in drawn]
    rows, features = _describe(looked_at, _encoder(encoder, looked_at[::-1], seed), notes, on_progress)
    old = sum(row < len(known) for row in rows)
    chosen = [drawn[rows[old + pick] - len(known)] for pick in cover(features[old:], features[:old], count)]
    if not chosen:
        raise DataError(" ".join(["There is nothing to suggest.", *map(printable, notes)]))
    if len(chosen) < count:
        notes.append(f"Only {counted(len(chosen), 'image')} could be suggested, as there are no others.")
    for note in notes:
        log.warning("%s", printable(note))
    if out is not None:
        # Somebody may have begun to fill in an earlier manifest while this one was being worked out.
        check_out(out)
        write_manifest(
            out, [items[index]._replace(label="") for index in chosen] + (labelled if merge else [])
        )
    return [Suggestion(items[index].name, index) for index in chosen]


def _sample_size(count: int, sample: int | None) -> int:
    if not isinstance(count, int | np.integer) or not 1 <= count <= MOST_SAMPLED // _SAMPLED_FOR_EACH:
        raise UsageError(f"--count must be from 1 to {MOST_SAMPLED // _SAMPLED_FOR_EACH:,}, not {count!r}.")
    if sample is None:
        return max(_LEAST_SAMPLED, _SAMPLED_FOR_EACH * count)
    if not isinstance(sample, int | np.integer) or not count <= sample <= MOST_SAMPLED:
        raise UsageError(f"--sample must be from --count to {MOST_SAMPLED:,}, not {sample!r}.")
    return sample


def _labelled(data: Any) -> tuple[list[Item], list[Item]]:
    """The training and the test images of `data`. One class is enough here."""
    if data is None:
        return [], []
    train, test = list_task(data, None)
    raise_problems(train.problems)
    return train.items, test.items + test.unlabelled if test else []


def _is_listable(item: Item) -> bool:
    return isinstance(item.source, str | Exception)


def _unlabelled(items: Sequence[Item], labelled: Sequence[Item], draw: random.Random) -> Iterator[int]:
    """Positions in `items`, in random order, without the files that are labelled under any spelling."""
    taken = {os.path.realpath(item.source) for item in labelled if isinstance(item.source, str)}
    for index in draw.sample(range(len(items)), len(items)):
        if not (taken and isinstance(file := items[index].source, str) and os.path.realpath(file) in taken):
            yield index


def _some_of_each_class(labelled: list[Item], draw: random.Random) -> list[Item]:
    classes: dict[str, list[Item]] = {}
    for item in draw.sample(labelled, len(labelled)):
        classes.setdefault(item.label, []).append(item)
    return list(islice(filter(None, chain.from_iterable(zip_longest(*classes.values()))), _MOST_LABELLED))


def _encoder(name: str | None, items: list[Item], seed: int) -> Encoder:
    with seeded(seed):
        encoder = load_encoder(EncoderSpec(name or METHODS["none"]["encoder"], "views", int8=True))
        if encoder.stored:
            (batch,) = stream_images(items[:_LEARNED_FROM], size=_SIZE, batch_size=_LEARNED_FROM)
            if len(batch.pixels):
                encoder.learn(batch.pixels)
    return encoder


def _describe(
    items: list[Item], encoder: Encoder, notes: list[str], on_progress: Callable[[int, int], None] | None
) -> tuple[list[int], Tensor]:
    """The positions of the readable images that repeat no earlier one, and their features."""
    # Of a pretrained encoder's views, this one tells best which images are of a kind.
    columns = encoder.views.get("object", slice(None))
    first: dict[bytes, int] = {}
    features, unreadable, done = [], [], 0
    for batch in stream_images(items, size=_SIZE, batch_size=_BATCH):
        unreadable += [f"{batch.names[place]} ({cause})" for place, cause in batch.errors.items()]
        rows = [done + place for place in range(len(batch.names)) if place not in batch.errors]
        digests = (hashlib.sha256(image.numpy().tobytes()).digest() for image in batch.pixels)
        new = [first.setdefault(digest, row) == row for digest, row in zip(digests, rows, strict=True)]
        if any(new):
            features.append(cached_features(encoder, batch.pixels[new])[:, columns].clone())
        done += len(batch.names)
        if on_progress:
            on_progress(done, len(items))
    if unreadable:
        notes.append(f"Passed over {counted(len(unreadable), 'unreadable image')}: {some(unreadable, 3)}.")
    return list(first.values()), torch.cat(features or [torch.zeros(0, 1)])
