"""Whether padding or cropping beats stretching, for images that are far from square.

Run: python -m benchmarks.aspect --long DATA --strip DATA --frame DATA
"""

from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
import torch
from PIL import Image, ImageOps

from blackbox_adapt import Provider, load_provider
from blackbox_adapt.core.resize import Resize
from blackbox_adapt.core.wording import percent
from blackbox_adapt.data.texts import class_texts

from .common import labels_file, model_option, print_markdown

SQUARINGS = {
    "Stretch": lambda image: image,
    "Pad": lambda image: ImageOps.pad(image, (max(image.size),) * 2, color="grey"),
    "Crop": lambda image: ImageOps.fit(image, (min(image.size),) * 2),
}
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


def elongate(image: Image.Image, how: str, random: np.random.Generator) -> Image.Image | None:
    width, height = image.size
    if how == "long":
        return image if max(width, height) >= 1.8 * min(width, height) else None
    if how == "strip":
        return ImageOps.fit(image, (width, width // 3))
    frame = Image.new("RGB", (3 * height, height), image.getpixel((0, 0)))
    frame.paste(image, (int(random.integers(frame.width - width + 1)), 0))
    return frame


def hits(model: Provider, data: Path, how: str, count: int) -> dict[str, np.ndarray]:
    """For each way of making them square, which of the same images zero-shot gets right."""
    random = np.random.default_rng(0)
    files = sorted((data / "train").glob("*/*"))
    classes = sorted({file.parent.name for file in files})
    bound = model.with_texts(class_texts(classes, labels_file(data)))
    resize = Resize(model.info.image_size)
    rows: list[list[bool]] = []
    for index in random.permutation(len(files)):
        if len(rows) < count and (image := elongate(Image.open(files[index]).convert("RGB"), how, random)):
            squares = [resize(torch.tensor(np.array(make(image)))[None]) for make in SQUARINGS.values()]
            guesses = torch.as_tensor(bound.predict(torch.cat(squares))).argmax(1)
            rows.append((guesses == classes.index(files[index].parent.name)).tolist())
    return dict(zip(SQUARINGS, np.array(rows, float).T, strict=True))


def cells(right: dict[str, np.ndarray]) -> Iterator[str]:
    """Each accuracy, with its paired difference from stretching and that difference's standard error."""
    yield str(len(right["Stretch"]))
    for name, own in right.items():
        gains = 100 * (own - right["Stretch"])
        change = f" ({gains.mean():+.1f} ± {gains.std(ddof=1) / np.sqrt(len(gains)):.1f})"
        yield percent(own.mean()) + ("" if name == "Stretch" else change)


@click.command(help=__doc__)
@click.option("--long", type=_FOLDER, multiple=True, help="Use the images that are 1.8:1 or longer.")
@click.option("--strip", type=_FOLDER, multiple=True, help="Cut a 3:1 strip from the middle of each image.")
@click.option("--frame", type=_FOLDER, multiple=True, help="Put each image anywhere in a plain 3:1 frame.")
@click.option("--count", default=120, show_default=True, help="The most images from a data set.")
@model_option()
def main(count: int, model: str, **folders: tuple[Path, ...]) -> None:
    provider = load_provider("local-clip", model=model)
    everything = []

    def rows() -> Iterator[list[str]]:
        for how, sets in folders.items():
            for data in sets:
                everything.append(hits(provider, data, how, count))
                yield [f"{data.name}, {how}", *cells(everything[-1])]
        yield ["All", *cells({name: np.concatenate([one[name] for one in everything]) for name in SQUARINGS})]

    print_markdown(["Images", "Count", *SQUARINGS], rows())


if __name__ == "__main__":
    main()
