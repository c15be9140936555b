"""Where the product keeps things between runs, and how it writes them."""

import os
import tempfile
from pathlib import Path

import platformdirs

from ..errors import AdapterError

#: Below `--out`, from the moment that a fit begins there.
RUN_RECORD = Path("run", "run.json")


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


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` so that a kill or a full disk leaves either the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as folder:
        partial = Path(folder, path.name)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
