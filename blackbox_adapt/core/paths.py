"""Where the product keeps things between runs, and how it writes them."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from ..errors import AdapterError

#: Below `--out`, from the moment that a fit begins there.
RUN_RECORD = Path("run", "run.json")

_PARTIAL = ".partial-"
_HOST = "" if sys.platform == "win32" else os.uname().nodename[:40]
_ABANDONED_AFTER = 24 * 3600  # seconds; for a writer that a lock cannot speak for
_MANY_FILES = 256
_swept: set[Path] = set()  # folders that are too large to list before every write


def cache_dir() -> Path:
    """`BBADAPT_CACHE_DIR`, else the user's cache folder. It is created private."""
    folder = Path(os.environ.get("BBADAPT_CACHE_DIR") or platformdirs.user_cache_dir("bbadapt")).expanduser()
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    return folder


def require_adapter(folder: Path) -> Path:
    if (folder / "adapter.json").is_file():
        return folder
    if (folder / RUN_RECORD).is_file():
        raise AdapterError(f"The fit in {folder} has not finished. Run its command again to resume it.")
    raise AdapterError(f"{folder} has no adapter.json. Give the folder that `bbadapt fit` wrote.")


def before_pattern(path: Path) -> Path:
    """The folder that a pattern of class folders, such as `photos/*`, starts from; any other path itself."""
    return Path(*path.parts[: path.parts.index("*")]) if "*" in path.parts else path


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` so that a kill or a full disk leaves either the old content or the new."""
    with staging(path.parent) as folder:
        partial = folder / path.name
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A temporary folder inside `folder`. Those that killed processes left there are removed first."""
    folder.mkdir(parents=True, exist_ok=True)
    if folder not in _swept:
        with suppress(OSError):
            _remove_abandoned(folder)
    prefix = f"{_PARTIAL}{_HOST}@"
    with _lock(folder, shared=True), tempfile.TemporaryDirectory(dir=folder, prefix=prefix) as name:
        yield Path(name)


def _remove_abandoned(folder: Path) -> None:
    """A live writer shares the folder's lock, which the system takes back from a dead one."""
    names = [path.name for path in folder.iterdir()]
    if len(names) > _MANY_FILES:
        _swept.add(folder)
    if not (partial := [name for name in names if name.startswith(_PARTIAL)]):
        return
    with _lock(folder, shared=False) as no_writer:
        pass
    for name in partial:
        # On a network drive, the lock says nothing about other machines.
        ours = name.removeprefix(_PARTIAL).rpartition("@")[0] in ("", _HOST)
        if (no_writer and ours) or time.time() - (folder / name).stat().st_mtime > _ABANDONED_AFTER:
            shutil.rmtree(folder / name, ignore_errors=True)


@contextmanager
def _lock(folder: Path, *, shared: bool) -> Iterator[bool]:
    """Whether it was had. The folder itself is locked, so that no lock file is left among a user's files."""
    if sys.platform == "win32" or not os.access(folder, os.R_OK):
        yield False
        return
    import fcntl

    handle, held = os.open(folder, os.O_RDONLY), False
    try:
        # A sweep holds it for an instant. Anything longer is another program's, and is not waited for.
        for _ in range(100 if shared else 1):
            try:
                fcntl.flock(handle, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
                held = True
            except BlockingIOError:
                time.sleep(0.002 * shared)
                continue
            except OSError:  # the file system has no locks
                pass
            break
        yield held
    finally:
        os.close(handle)
