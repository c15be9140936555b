"""Time and memory of the loader, on images that it makes. Run: python -m benchmarks.loader"""

import io
import multiprocessing
import resource
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from timeit import repeat
from typing import TypeVar
from unittest import mock

import numpy as np
import torch
from PIL import Image

from blackbox_adapt.core.resize import Resize
from blackbox_adapt.data import load_task, pool, stream_images

T = TypeVar("T")
SIZE = 224
rng = np.random.default_rng(0)


def noise(side: int) -> Image.Image:
    return Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8))


def write_classes(root: Path, count: int) -> Path:
    for label in range(10):
        (root / str(label)).mkdir(parents=True)
        for index in range(count // 10):
            pixels = rng.bytes(16 * 16 * 3)
            (root / str(label) / f"{index}.ppm").write_bytes(b"P6 16 16 255\n" + pixels)
    return root


def write_largest(folder: Path) -> Path:
    """Eight translucent PNGs of 169 megapixels."""
    folder.mkdir()
    Image.new("RGBA", (13_000, 13_000), (200, 50, 40, 128)).save(folder / "0.png", compress_level=1)
    for index in range(1, 8):
        shutil.copy(folder / "0.png", folder / f"{index}.png")
    return folder


def in_new_process(work: Callable[[Path], T], folder: Path) -> T:
    """A peak of memory is never reset, and children inherit it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, folder).result()


def stream_with_eight_threads(folder: Path) -> str:
    with mock.patch.object(pool, "_WORKERS", 8):
        return stream(folder)


def stream(folder: Path) -> str:
    start = time.perf_counter()
    count = sum(len(batch.pixels) for batch in stream_images(folder, size=SIZE))
    rate = count / (time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10)
    return f"stream {count:,} images: {rate:.4g} a second, peak memory {peak:.0f} MiB"


def report(name: str, work: Callable[[], object]) -> None:
    print(f"{name}: {min(repeat(work, number=1, repeat=3)) * 1000:.1f} ms")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for count in (1_000, 10_000):
            print(in_new_process(stream, write_classes(Path(scratch, str(count)), count)))
        largest = in_new_process(write_largest, Path(scratch, "largest"))
        print("169 megapixels each:", in_new_process(stream_with_eight_threads, largest))

        folder = write_classes(Path(scratch, "large"), 100_000)
        with mock.patch.object(Image, "open", wraps=Image.open) as opened:
            start = time.perf_counter()
            load_task(folder, size=SIZE, shots=16)
        print(f"16 shots of 100,000 files: {time.perf_counter() - start:.1f} s, {opened.call_count} opened")

    photo, file = noise(300).resize((4000, 3000)), io.BytesIO()
    photo.save(file, "JPEG", quality=90)
    large, small = (torch.from_numpy(np.array(image))[None] for image in (photo, noise(28)))
    report("resize 28 x 28", lambda: Resize(SIZE)(small))
    report("resize 4000 x 3000", lambda: Resize(SIZE)(large))
    jpeg = file.getvalue()
    report("load a 12-megapixel JPEG", lambda: list(stream_images(jpeg, size=SIZE)))
    report("the same, exact", lambda: list(stream_images(jpeg, size=SIZE, exact=True)))


if __name__ == "__main__":
    main()
