"""The unlabelled images, of which only a bounded sample is ever opened."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ...data import Decoding, Item, Task, stream_images
from ...data.loading import digest
from ..randomness import generator

_BATCH, _EXAMPLES = 256, 128
#: Teaching looks at this many of the images under any budget.
LEAST_SAMPLE = 1000


@dataclass(frozen=True)
class Pool:
    #: In random order, so that any first few are a fair sample.
    items: list[Item]
    size: int
    decoding: Decoding
    #: Digests of the labelled and the test images, which must not teach.
    excluded: frozenset[str]

    @classmethod
    def of(cls, items: Sequence[Item], task: Task, seed: int) -> Pool:
        order = torch.randperm(len(items), generator=generator(seed, "unlabelled")).tolist()
        known = frozenset(task.train.digests() + (task.test.digests() if task.test else []))
        return cls([items[position] for position in order], task.train.pixels.shape[1], task.decoding, known)

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def examples(self) -> Tensor:
        """The pixels of the first few readable images."""
        for start in range(0, min(len(self), LEAST_SAMPLE), _EXAMPLES):
            positions = range(start, min(len(self), LEAST_SAMPLE, start + _EXAMPLES))
            if batches := [pixels for _, pixels in self.read(positions)]:
                return batches[0]
        return torch.zeros(0, self.size, self.size, 3, dtype=torch.uint8)

    def read(
        self, positions: Sequence[int], on_error: Callable[[str], object] = lambda problem: None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of positions and their pixels, without unreadable, excluded and repeated images."""
        items, seen = [self.items[position] for position in positions], set(self.excluded)
        if not items:
            return
        with closing(
            stream_images(items, size=self.size, decoding=self.decoding, batch_size=_BATCH)
        ) as batches:
            for number, batch in enumerate(batches):
                for place, cause in batch.errors.items():
                    on_error(f"{batch.names[place]} ({cause})")
                given = positions[number * _BATCH : (number + 1) * _BATCH]
                readable = [position for place, position in enumerate(given) if place not in batch.errors]
                rows = []
                for row, fingerprint in enumerate(map(digest, batch.pixels)):
                    if fingerprint not in seen:
                        seen.add(fingerprint)
                        rows.append(row)
                if rows:
                    yield torch.tensor(readable)[rows], batch.pixels[rows]
