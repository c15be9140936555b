"""Biased MNIST and Loc-MNIST, as BlackVIP's paper describes them, from MNIST in class folders.

python -m benchmarks.synthetic MNIST_FOLDER OUT --set biased-0.9
"""

import shutil
from pathlib import Path

import click
import numpy as np
from PIL import Image

COLOURS = ["ff0000", "00ff00", "0000ff", "e1e100", "e100e1", "00ffff", "ff8000", "ff0080", "8000ff", "808080"]
SETS = ("biased-0.8", "biased-0.9", "loc-1", "loc-4")
CANVAS, DIGIT = 224, 28


def biased(digit: Image.Image, label: int, agreement: float, random: np.random.Generator) -> Image.Image:
    """A white digit whose background has its class's colour with probability `agreement`."""
    colour = label if random.random() < agreement else (label + random.integers(1, 10)) % 10
    picture = Image.new("RGB", digit.size, f"#{COLOURS[colour]}")
    picture.paste("white", mask=digit)
    return picture


def located(digit: Image.Image, fake: Image.Image, ratio: int, random: np.random.Generator) -> Image.Image:
    """The digit somewhere on an edge, and a fake one `ratio` times as large in the centre."""
    picture = Image.new("L", (CANVAS, CANVAS))
    side, far = ratio * DIGIT, CANVAS - DIGIT
    picture.paste(fake.resize((side, side)), ((CANVAS - side) // 2,) * 2)
    along = int(random.integers(far + 1))
    picture.paste(digit, [(0, along), (far, along), (along, 0), (along, far)][random.integers(4)])
    return picture


def generate(mnist: Path, out: Path, name: str, seed: int = 0) -> Path:
    """Write `out/train`, `out/test` and, if `mnist` has one, `labels.csv`."""
    kind, amount = name.split("-")
    random = np.random.default_rng(seed)
    for split in ("train", "test"):
        paths = sorted((mnist / split).glob("[0-9]/*"))
        digits = [Image.open(path).convert("L").resize((DIGIT, DIGIT)) for path in paths]
        for path, digit in zip(paths, digits, strict=True):
            if kind == "biased":
                agreement = float(amount) if split == "train" else 1 - float(amount)
                picture = biased(digit, int(path.parent.name), agreement, random)
            else:
                picture = located(digit, digits[random.integers(len(digits))], int(amount), random)
            target = out / split / path.parent.name / f"{path.stem}.png"
            target.parent.mkdir(parents=True, exist_ok=True)
            picture.save(target)
    if (mnist / "labels.csv").exists():
        shutil.copyfile(mnist / "labels.csv", out / "labels.csv")
    return out


@click.command(help=__doc__)
@click.argument("mnist", type=click.Path(exists=True, path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--set", "name", type=click.Choice(SETS), required=True)
@click.option("--seed", default=0)
def main(mnist: Path, out: Path, name: str, seed: int) -> None:
    generate(mnist, out, name, seed)


if __name__ == "__main__":
    main()
