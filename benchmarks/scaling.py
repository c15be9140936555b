"""Time and peak memory of each command and its Python twin, at the usual size and at ten times that.

The provider is instant and the encoder is pca, so what is measured is the product's own work.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
from PIL import Image
from torch import Tensor

from blackbox_adapt import Provider, from_function

from . import common

SIDE = 64
PROVIDER = "benchmarks.scaling:instant"
#: Classes, training images a class, and images to score.
SIZES = {"usual": (10, 16, 1000), "10x images": (10, 160, 10_000), "10x classes": (100, 16, 1000)}


def instant() -> Provider:
    def scores(images: Tensor) -> Tensor:
        return images[:, ::8, ::8].flatten(1) / 50

    return from_function(scores, name="instant", kind="logits", image_size=SIDE)


def write_images(folder: Path, classes: int, count: int, seed: int) -> None:
    patterns = np.random.default_rng(0).normal(128, 6, (classes, 4, 4, 3))
    random = np.random.default_rng(seed)
    for number in range(count):
        cells = (patterns[number % classes] + random.normal(0, 15, (4, 4, 3))).clip(0, 255).astype(np.uint8)
        (folder / str(number % classes)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(cells).resize((SIDE, SIDE)).save(folder / str(number % classes) / f"{number}.jpg")


def measure(*arguments: object) -> str:
    started = time.perf_counter()
    quiet = subprocess.DEVNULL
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"{arguments} failed.")
    megabytes = usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10)
    return f"{time.perf_counter() - started:.1f} s, {megabytes} MB"


def column(classes: int, shots: int, scored: int) -> Iterator[tuple[str, str]]:
    with common.empty_cache() as folder:
        train, test, out = (str(folder / name) for name in ("train", "test", "out"))
        write_images(Path(train), classes, classes * shots, 1)
        write_images(Path(test), classes, scored, 2)
        task = ["--provider", PROVIDER, "--data", train, "--encoder", "pca"]
        commands = {
            "fit": [*task, "--out", out],
            "evaluate": [out, "--data", test, "--fresh"],
            "predict": [out, test, "--fresh"],
            "apply": [out, test, "--out", folder / "applied"],
            "export": [out, "--format", "pt2", "--out", folder / "prompt.pt2"],
            "compare": [
                *task,
                "--test",
                test,
                "--methods",
                "gated,vp",
                "--seeds",
                0,
                "--out",
                folder / "all",
            ],
        }
        for name, arguments in commands.items():
            yield f"`bbadapt {name}`", measure("-m", "blackbox_adapt", name, *arguments)
        given, adapter = f"{PROVIDER!r}, {train!r}, encoder='pca'", f"bb.Adapter.load({out!r})"
        calls = {
            "fit": f"bb.fit({given}, fresh=True)",
            "Adapter.evaluate": f"{adapter}.evaluate({test!r}, fresh=True)",
            "Adapter.predict": f"{adapter}.predict({test!r}, fresh=True)",
            "export": f"from blackbox_adapt.export import export; export({adapter}, {out + '.pt2'!r}, 'pt2')",
            "compare": f"bb.compare({given}, test={test!r}, methods=['gated', 'vp'], seeds=[1])",
        }
        for name, call in calls.items():
            yield f"`{name}`", measure("-c", f"import blackbox_adapt as bb; {call}")


@click.command(help=__doc__)
def main() -> None:
    columns = [dict(column(*size)) for size in SIZES.values()]
    common.print_markdown(["", *SIZES], ([name, *(each[name] for each in columns)] for name in columns[0]))


if __name__ == "__main__":
    main()
