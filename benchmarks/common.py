"""The options and the output that the benchmarks share."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import click
import numpy as np
from PIL import Image

from blackbox_adapt import Provider, load_provider
from blackbox_adapt.core.wording import percent

DEFAULT_MODEL = "google/siglip-base-patch16-224"
PAPER_MODEL = "openai/clip-vit-base-patch16"

data_argument = click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
shots_option = click.option("--shots", default=16, show_default=True)
seeds_option = click.option("--seeds", default=3, show_default=True, help="How many.")
encoder_option = click.option("--encoder", help="Replaces each method's own encoder.")
classifier_option = click.option(
    "--classifier", default="microsoft/resnet-18", show_default=True, help="An ImageNet model."
)


def model_option(default: str = DEFAULT_MODEL) -> Any:
    return click.option("--model", default=default, show_default=True, help="A CLIP-family checkpoint.")


def out_option(name: str) -> Any:
    return click.option(
        "--out", type=click.Path(path_type=Path), default=f"runs/{name}", help="Fits resume from here."
    )


@cache
def clip(model: str) -> Provider:
    return load_provider("local-clip", model=model)


@cache
def classifier(model: str, top_k: int | None = None) -> Provider:
    return load_provider("local-hf", model=model, top_k=top_k)


def labels_file(data: Path) -> Path | None:
    """A data set is a folder with `train`, `test` and perhaps the classes' texts."""
    return path if (path := data / "labels.csv").exists() else None


def accuracy_cell(row: Mapping[str, Any]) -> str:
    spread = "" if row["accuracy_sd"] is None else f" ± {100 * row['accuracy_sd']:.1f}"
    return percent(row["accuracy"]) + spread


def print_markdown(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Rows print as they come, so that an interrupted benchmark keeps what it has measured."""
    click.echo(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for row in rows:
        click.echo(f"| {' | '.join(row)} |")


@contextmanager
def empty_cache() -> Iterator[Path]:
    """A temporary folder that also holds the product's cache, so that nothing measured is a replay."""
    with TemporaryDirectory() as folder, patch.dict(os.environ, BBADAPT_CACHE_DIR=f"{folder}/cache"):
        yield Path(folder)


def write_jpegs(folder: Path, count: int, shape: tuple[int, int]) -> list[str]:
    """Smooth pictures with grain, about as costly to decode as photographs. No two are alike."""
    folder.mkdir()
    random = np.random.default_rng(0)
    picture = Image.fromarray(random.integers(256, size=(24, 32, 3), dtype=np.uint8)).resize(shape)
    picture = Image.blend(picture, Image.effect_noise(shape, 40).convert("RGB"), 0.15)
    for number in range(count):
        picture.paste(tuple(random.integers(256, size=3).tolist()), (0, 0, shape[0] // 8, shape[1] // 8))
        picture.save(folder / f"{number}.jpg", quality=85)
    return sorted(map(str, folder.iterdir()))
