"""The query layer's cost for each image, with an instant provider and the cache on."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import product
from pathlib import Path

import click
import torch
from torch import Tensor

from blackbox_adapt import Provider, from_function
from blackbox_adapt.query.layer import QueryLayer
from blackbox_adapt.query.meter import Meter
from blackbox_adapt.query.store import DiskStore

from . import common

SIZE = 224
SCORES = torch.rand(64, 100)
_FILLING_BATCH = 10_000


def new_images(count: int) -> Tensor:
    """Distinct images with a photograph's coarse structure and fine noise, which is what PNG pays for."""
    coarse = torch.randint(0, 240, (count, SIZE // 8, SIZE // 8, 3), dtype=torch.uint8)
    blocks = coarse.repeat_interleave(8, 1).repeat_interleave(8, 2)
    return blocks + torch.randint(0, 16, blocks.shape, dtype=torch.uint8)


def timed(provider: Provider, images: Tensor, *, passes: int = 1, rate: float | None = None) -> list[float]:
    """Seconds an image for each pass through one layer, whose meter is on disk as a fit's is."""
    times = []
    with tempfile.TemporaryDirectory() as run:
        meter = Meter(price=provider.info.price, path=Path(run, "spent.json"))
        with QueryLayer(provider, meter, rate=rate) as layer:
            for _ in range(passes):
                started = time.perf_counter()
                layer.ask(images)
                times.append((time.perf_counter() - started) / len(images))
    return times


def rows(images: int, entries: int) -> Iterator[list[str]]:
    """Adds `entries` to the cache first."""
    with closing(DiskStore()) as store:
        for _ in range(entries // _FILLING_BATCH):
            store.put({os.urandom(32): bytes(SCORES[0].nbytes) for _ in range(_FILLING_BATCH)})
    for price, batch in product((0, 0.001), (len(SCORES), 1)):
        provider = from_function(
            lambda sent: SCORES[: len(sent)], name="instant", max_batch=batch, price=price
        )
        times = timed(provider, new_images(images), passes=2)
        yield [f"{entries:,}", "paid" if price else "free", str(batch), *(f"{1000 * t:.2f}" for t in times)]


@click.command(help=__doc__)
@click.option("--images", default=2048, show_default=True)
@click.option("--entries", default=1_000_000, show_default=True, help="In the full cache.")
def main(images: int, entries: int) -> None:
    with common.empty_cache():
        common.print_markdown(
            ["Entries", "Provider", "Images a call", "Miss, ms an image", "Hit"],
            (row for count in (0, entries) for row in rows(images, count)),
        )


if __name__ == "__main__":
    main()
