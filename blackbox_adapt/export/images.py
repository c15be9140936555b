"""Prompted images as files. No file is replaced except the earlier output for the same source."""

import hashlib
import io
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image, PngImagePlugin
from torch import Tensor

from ..adapter import Adapter
from ..core.paths import write_atomically
from ..data import stream_images
from ..data.listing import Item
from ..data.pool import map_images
from ..data.stream import list_images
from ..errors import DataError

#: The PNG text that tells which source a file came from: a digest, so that no path travels with it.
_SOURCE_KEY = "bbadapt source"
#: Leaves room for a number and the suffix in a name of 255 bytes.
_STEM_BYTES = 240


@dataclass(frozen=True)
class Written:
    """`path` is None if `error` says why nothing was written."""

    name: str
    path: Path | None
    error: str | None = None


def write_prompted(adapter: Adapter, paths: Sequence[str | Path], out: Path) -> Iterator[Written]:
    """Write the images of files, folders or manifests to `out`. One that fails does not stop the others."""
    # Listed before anything is written, because `out` may lie inside a folder that is being read.
    items = list(list_images(paths, []))
    sources = [item.source for item in items]
    names = _Names(out, [source for source in sources if isinstance(source, str)])
    manifest, preprocessor = adapter.manifest, adapter.preprocessor()
    # One at a time, so that no rounding depends on the other images.
    batches = stream_images(sources, size=manifest.size, decoding=manifest.decoding, batch_size=1, exact=True)

    def outputs() -> Iterator[Item]:
        for item, batch in zip(items, batches, strict=True):
            if batch.errors:
                yield Item(item.name, DataError(batch.errors[0]))
                continue
            with torch.no_grad():
                pixels = preprocessor(batch.pixels)[0]
            mark = hashlib.sha256(os.fsencode(Path(item.name).resolve())).hexdigest()[:32]
            yield Item(item.name, (names.choose(_file_name(item), mark), pixels, mark))

    # Compressing and waiting for the disk take most of the time, and threads can share both.
    for item, result in map_images(_save, outputs()):
        yield (
            Written(item.name, None, str(result))
            if isinstance(result, DataError)
            else Written(item.name, result)
        )


class _Names:
    """STEM.png, then STEM-2.png and so on. Names differ on any file system that they are copied to."""

    def __init__(self, out: Path, sources: Sequence[str]) -> None:
        self._out = out
        self._inputs = {_file_id(Path(source)) for source in sources}
        self._stems = {_folded(_stem(source)) for source in sources}
        self._present = {_folded(path.name): path for path in out.iterdir()} if out.is_dir() else {}
        self._last_number: dict[str, int] = {}

    def choose(self, source: str, mark: str) -> Path:
        stem = _stem(source)
        key = _folded(stem)
        while True:
            number = self._last_number[key] = self._last_number.get(key, 0) + 1
            candidate = stem if number == 1 else f"{stem}-{number}"
            # A numbered name must not take the one that another input has by right.
            if number > 1 and _folded(candidate) in self._stems:
                continue
            present = self._present.get(_folded(f"{candidate}.png"))
            if present is None:
                return self._out / f"{candidate}.png"
            if _file_id(present) not in self._inputs and _mark_of(present) == mark:
                return present


def _file_name(item: Item) -> str:
    """An image inside a table is named after the table and its row."""
    return item.source if isinstance(item.source, str) else re.sub(r"\W+", "-", Path(item.name).name)


def _stem(source: str) -> str:
    stem = Path(source).stem
    while len(os.fsencode(stem)) > _STEM_BYTES:
        stem = stem[:-1]
    return stem


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _file_id(path: Path) -> tuple[int, int] | None:
    """The same through links and under any spelling."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _mark_of(path: Path) -> str | None:
    try:
        if not path.is_file():
            return None
        with PngImagePlugin.PngImageFile(path) as image:
            return image.info.get(_SOURCE_KEY)
    except (OSError, SyntaxError, ValueError):
        return None


def _save(output: tuple[Path, Tensor, str] | DataError) -> Path:
    if isinstance(output, DataError):
        raise output
    path, pixels, mark = output
    file, text = io.BytesIO(), PngImagePlugin.PngInfo()
    text.add_text(_SOURCE_KEY, mark)
    Image.fromarray(pixels.numpy()).save(file, "PNG", pnginfo=text, compress_level=1)
    try:
        write_atomically(path, file.getvalue())
    except OSError as error:
        raise DataError(f"cannot be written to {path.parent} ({error.strerror})") from None
    return path
