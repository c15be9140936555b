"""What runs on one cache tell each other about images: which are being sent, and which keep failing."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, lock_descriptor, unlock_descriptor

from ..core.paths import cache_dir
from .store import explained, remove

_KEY_BYTES = 32


@contextmanager
def claimed(folder: Path, keys: Sequence[bytes]) -> Iterator[list[bytes]]:
    """Hold those of `keys` that nobody else holds.

    A claim is a locked file of keys, so it ends with its process, however that ends.
    """
    path = folder / f"{uuid.uuid4().hex}.keys"
    with ExitStack() as stack:
        with explained(folder):
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / "lock"):
                taken = set().union(*map(_held_in, folder.glob("*.keys")))
                if free := [key for key in keys if key not in taken]:
                    stack.callback(_discard, path)
                    file = stack.enter_context(path.open("wb", buffering=0))
                    # Windows lets nobody read the byte that is locked.
                    file.write(b"\n" + b"".join(free))
                    lock_descriptor(file.fileno())
        yield free


def _held_in(path: Path) -> set[bytes]:
    with suppress(OSError), path.open("rb", buffering=0) as file:
        if not lock_descriptor(file.fileno(), blocking=False):
            file.seek(1)
            content = file.readall()
            return {content[start : start + _KEY_BYTES] for start in range(0, len(content), _KEY_BYTES)}
        unlock_descriptor(file.fileno())
    _discard(path)
    return set()


def _discard(path: Path) -> None:
    with suppress(OSError):
        remove(path)


def note_failed(keys: Iterable[bytes]) -> None:
    """These images failed while others were answered, so a later run tries each once, and in no batch."""
    for key in keys:
        with suppress(OSError):  # Forgetting one costs only a few attempts.
            (folder := _failed_folder()).mkdir(parents=True, exist_ok=True)
            (folder / key.hex()).touch()


def failed_among(keys: Iterable[bytes]) -> list[bytes]:
    folder = _failed_folder()
    return [key for key in keys if (folder / key.hex()).exists()] if folder.is_dir() else []


def _failed_folder() -> Path:
    return cache_dir() / "derived" / "failed"
