"""What is in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..core.paths import RUN_RECORD, before_pattern
from ..core.wording import printable
from ..errors import DataError, UsageError
from .listing import Item, counted, natural_key, some

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".png", ".apng", ".webp", ".tif", ".tiff"),
    *(".bmp", ".gif", ".avif", ".heic", ".heif", ".hif", ".pbm", ".pgm", ".ppm", ".pnm"),
)
_CLUTTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "__macosx", "__pycache__", "@eadir"}


def walk(folder: Path, others: list[str], above: frozenset[Path] = frozenset()) -> Iterator[Item]:
    """The images below `folder`, in natural order. The names of other files are added to `others`."""
    real = folder.resolve()
    if real in above:  # a link back to a folder that is being read
        others.append(str(folder))
        return
    try:
        found = entries(folder)
    except DataError as error:
        yield Item(str(folder), error)
        return
    for entry in found:
        if is_folder(entry):
            yield from walk(Path(entry.path), others, above | {real})
        elif is_image_name(entry.name):
            yield Item(entry.path, entry.path)
        else:
            others.append(entry.path)


def is_folder(entry: os.DirEntry[str]) -> bool:
    """A link that leads nowhere is not one, nor is a link to a folder that holds the link."""
    if not entry.is_symlink():
        return entry.is_dir()
    link = Path(entry.path)
    return os.path.isdir(link) and not link.parent.resolve().is_relative_to(link.resolve())  # noqa: PTH112


def subfolders(folder: Path) -> list[str]:
    return [entry.name for entry in entries(folder, files=False)]


def refuse_to_hide(out: Path, data: Path) -> None:
    """A fit's folder is skipped, so a fit written into a class or split folder would hide it from then on."""
    if (
        before_pattern(data).resolve() in out.resolve().parents
        and out.is_dir()
        and not _holds_fits(out)
        and any(walk(out, []))
    ):
        raise UsageError(f"{out} holds some of the images in {data}. Give --out a folder of its own.")


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def note_other_files(names: list[str]) -> list[str]:
    links = [name for name in names if os.path.islink(name) and not os.path.isfile(name)]  # noqa: PTH113, PTH114
    files = [name for name in names if name not in links] if links else names
    kinds = [
        (links, "link", "that cannot be followed, or would loop"),
        (files, "file", "without an image extension"),
    ]
    return [
        printable(f"Left out {counted(len(found), noun)} {why}: {some(found)}")
        for found, noun, why in kinds
        if found
    ]


def _holds_fits(folder: Path) -> bool:
    """Whether it is the output of one fit, or of several, which may well lie beside the classes."""
    # A bare run/ is left where --out was the data folder itself.
    if any(folder.glob(RUN_RECORD.name if folder.name == RUN_RECORD.parent.name else str(RUN_RECORD))):
        return True
    fits = {record.parents[1] for record in folder.glob(f"*/{RUN_RECORD}")}
    if not fits or folder.name == "runs":
        return bool(fits)
    others = set(folder.iterdir()) - fits - {folder / "comparison.png"}
    return not any(path.is_dir() or is_image_name(path.name) for path in others)


def entries(folder: Path, files: bool = True) -> list[os.DirEntry[str]]:
    """In natural order, without clutter and the output of fits."""
    try:
        with os.scandir(folder) as found:
            kept = [e for e in found if not e.name.startswith(".") and e.name.lower() not in _CLUTTER]
    except OSError as error:
        raise DataError(f"cannot list {folder}: {error.strerror}") from None
    kept = [entry for entry in kept if (not _holds_fits(Path(entry.path)) if is_folder(entry) else files)]
    return sorted(kept, key=lambda entry: natural_key(entry.name))
