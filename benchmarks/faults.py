"""Copy a data set as a faulty camera would see it. Every image gets the same kind of fault.

python -m benchmarks.faults SET_FOLDER OUT --fault vignette
Join faults with +, as in sideways+blue-cast, to apply one after the other.
"""

import io
import shutil
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

SIZE = 224
_DOWN, _ACROSS = np.mgrid[:SIZE, :SIZE][..., None] / SIZE


@dataclass
class Shot:
    """An image with levels from 0 to 1, its own random numbers, and a source of other images."""

    image: np.ndarray
    random: np.random.Generator
    another: Callable[[], np.ndarray]

    def through(self, change: Callable[[Image.Image], Image.Image]) -> np.ndarray:
        return np.asarray(change(_picture(self.image))) / 255

    def placed(self, scene: np.ndarray, top: int, left: int, side: int) -> np.ndarray:
        scene = scene.copy()
        scene[top : top + side, left : left + side] = self.through(lambda it: it.resize((side, side)))
        return scene

    def noise(self, spread: float) -> np.ndarray:
        return self.random.normal(0, spread, self.image.shape)


def _picture(image: np.ndarray) -> Image.Image:
    return Image.fromarray(np.rint(255 * image.clip(0, 1)).astype(np.uint8))


def _wave(shot: Shot, down: float, across: float) -> np.ndarray:
    return np.cos(2 * np.pi * (down * _DOWN + across * _ACROSS + shot.random.random()))


def _stamped(picture: Image.Image) -> Image.Image:
    for top in range(10, SIZE, 44):
        ImageDraw.Draw(picture).text((6, top), "CAMERA 07 REC", "yellow", ImageFont.load_default(28))
    return picture


def _compressed(picture: Image.Image) -> Image.Image:
    picture.save(file := io.BytesIO(), "JPEG", quality=4)
    return Image.open(file)


def _bench() -> np.ndarray:
    return np.array([0.35, 0.4, 0.3]) + 0.1 * np.sin(40 * _ACROSS) * _DOWN


def _specks(shot: Shot) -> np.ndarray:
    draw = shot.random.random((SIZE, SIZE, 1))
    return np.where(draw < 0.15, draw < 0.075, shot.image)


def _soft_inset(shot: Shot) -> np.ndarray:
    scene = shot.another()
    opacity = ((0.27 - np.maximum(abs(_DOWN - 0.33), abs(_ACROSS - 0.66))) / 0.06).clip(0, 1)
    return scene + opacity * (shot.placed(scene, 13, 87, 122) - scene)


FAULTS: dict[str, Callable[[Shot], np.ndarray]] = {
    # Framing
    "cluttered": lambda shot: shot.placed(shot.another(), 116, 8, 100),
    "inset": _soft_inset,
    "distant": lambda shot: shot.placed(_bench() + shot.noise(0.01), 130, 40, 64),
    "wandering": lambda shot: shot.placed(_bench(), *shot.random.integers(SIZE - 64, size=2), 64),
    "upside-down": lambda shot: np.rot90(shot.image, 2),
    "sideways": lambda shot: np.rot90(shot.image),
    "tilted": lambda shot: shot.through(lambda it: it.rotate(35, Image.Resampling.BICUBIC)),
    "stamped": lambda shot: shot.through(_stamped),
    # Light and colour
    "dark": lambda shot: shot.image / 20 + shot.noise(0.7 / 255),
    "fog": lambda shot: 0.72 + 0.12 * shot.image + shot.noise(0.003),
    "blue-cast": lambda shot: shot.image * [0.25, 0.6, 1.0],
    "crushed": lambda shot: shot.image**4,
    "vignette": lambda shot: shot.image * np.exp(-11 * ((_DOWN - 0.4) ** 2 + (_ACROSS - 0.35) ** 2)),
    "flicker": lambda shot: shot.image * np.exp(shot.random.uniform(-3.5, 0)),
    "bgr": lambda shot: shot.image[..., ::-1],
    "negative": lambda shot: 1 - shot.image,
    # The sensor and the lens
    "grain": lambda shot: shot.image + shot.noise(0.16),
    "specks": _specks,
    "striped": lambda shot: (64 + 63 * _wave(shot, SIZE / 4.3, 0)) / 255 + shot.image / 2,
    "moire": lambda shot: 0.2 + 0.6 * shot.image + 0.12 * (_wave(shot, 17.3, 24.6) + _wave(shot, 0, 9.4)),
    "scan-lines": lambda shot: 0.2 + 0.6 * shot.image + shot.random.normal(0, 0.15, (SIZE, 1, 1)),
    "defocus": lambda shot: shot.through(lambda it: it.filter(ImageFilter.GaussianBlur(3))),
    "compressed": lambda shot: shot.through(_compressed),
    # The proposals were never tried on these while they were being written.
    "glare": lambda shot: 1 - (1 - shot.image) * (0.08 + 0.8 * _ACROSS**2),
    "shaken": lambda shot: np.mean([np.roll(shot.image, pixels, 1) for pixels in range(-7, 8)], 0),
    "fence": lambda shot: np.where((_DOWN + _ACROSS) * 9 % 1 < 0.3, 0.1, shot.image),
    "hue-shift": lambda shot: np.roll(shot.image, 1, 2),
}


def spoil(image: np.ndarray, fault: str, seed: int, others: list[Path]) -> Image.Image:
    random = np.random.default_rng(seed)
    for name in fault.split("+"):
        image = FAULTS[name](Shot(image, random, lambda: read(others[random.integers(len(others))])))
    return _picture(image)


def read(path: Path) -> np.ndarray:
    return np.asarray(Image.open(path).convert("RGB").resize((SIZE, SIZE))) / 255


def generate(source: Path, out: Path, fault: str) -> Path:
    """Write `out/train`, `out/test` and, if `source` has one, `labels.csv`."""
    for split in ("train", "test"):
        paths = sorted((source / split).glob("*/*"))
        for path in paths:
            target = out / split / path.parent.name / f"{path.stem}.png"
            target.parent.mkdir(parents=True, exist_ok=True)
            seed = zlib.crc32(path.name.encode())
            spoil(read(path), fault, seed, paths).save(target, compress_level=1)
    if (source / "labels.csv").exists():
        shutil.copyfile(source / "labels.csv", out / "labels.csv")
    return out


@click.command(help=__doc__)
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--fault", required=True, help=f"Any of {', '.join(FAULTS)}.")
def main(source: Path, out: Path, fault: str) -> None:
    if unknown := set(fault.split("+")) - set(FAULTS):
        raise click.BadParameter(f"There is no fault {unknown.pop()!r}.")
    generate(source, out, fault)


if __name__ == "__main__":
    main()
