"""The `run/` folder inside `--out`: which fit owns it, what it has spent, and its checkpoint."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
from filelock import FileLock, Timeout
from torch import Tensor

from ..core.paths import RUN_RECORD, write_atomically
from ..errors import AdapterError, UsageError
from ..query.drift import ModelChanged

FORMAT_VERSION = 1
_OUTPUTS = ("adapter.json", "weights.safetensors", "history.csv", "report.html")


class RunFolder:
    """`identity` holds a digest for each thing that must be the same for a run to be resumed."""

    def __init__(self, out: Path, identity: Mapping[str, str]) -> None:
        self.out, self._identity = out, dict(identity)
        self._record = out / RUN_RECORD
        self._folder = self._record.parent
        self._checkpoint = self._folder / "checkpoint.safetensors"
        self.spending = self._folder / "spending.json"

    def resumes(self, *, fresh: bool) -> bool:
        """Whether a fit goes on from what is here. It raises rather than overwrite another fit."""
        if self.out.is_file():
            raise UsageError(f"{self.out} is a file. Give --out a folder.")
        try:
            record = self._read_record()
        except AdapterError:
            if fresh:
                return False
            raise
        changed = [
            key for key, digest in self._identity.items() if record.get("identity", {}).get(key) != digest
        ]
        if fresh:
            # The same command must resume an interrupted fit, also one that began with --fresh.
            return not changed and record["fresh"]
        if record and changed:
            reason = f"a fit that differs in its {' and '.join(changed)}"
        elif not record and (found := [name for name in _OUTPUTS if (self.out / name).exists()]):
            reason = found[0]
        else:
            return bool(record)
        raise UsageError(
            f"The folder {self.out} already holds {reason}. "
            "Use another --out, or --fresh to replace it and ask the provider anew."
        )

    @contextmanager
    def claim(self, *, fresh: bool) -> Iterator[bool]:
        """Hold the folder for one fit, and yield whether that fit is resumed."""
        self.resumes(fresh=fresh)
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self._folder / "lock").acquire(timeout=0)
        except Timeout:
            raise UsageError(
                f"Another fit is running in {self.out}. Wait for it, or use another --out."
            ) from None
        with lock:
            if not (resumed := self.resumes(fresh=fresh)):
                self._checkpoint.unlink(missing_ok=True)
                self.spending.unlink(missing_ok=True)
                self._write_record(fresh=fresh, finished=None)
            try:
                yield resumed
            except ModelChanged:
                # Its message sends the user to --fresh, which must then start again.
                self._write_record(fresh=False, finished=self.finished)
                raise

    @property
    def finished(self) -> dict[str, Any] | None:
        """What `finish` was last told about this run."""
        return self._read_record().get("finished")

    def finish(self, **facts: Any) -> None:
        self._write_record(fresh=False, finished=facts)

    def save_checkpoint(self, tensors: Mapping[str, Tensor], state: Mapping[str, Any]) -> None:
        copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
        metadata = {"format_version": str(FORMAT_VERSION), "state": json.dumps(state)}
        write_atomically(self._checkpoint, safetensors.torch.save(copies, metadata))

    def load_checkpoint(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        if not self._checkpoint.exists():
            return None
        with _reading(self._checkpoint), safetensors.safe_open(self._checkpoint, "pt") as file:
            _check_version(int(file.metadata()["format_version"]), self._checkpoint)
            names = file.keys()
            return {name: file.get_tensor(name).clone() for name in names}, json.loads(
                file.metadata()["state"]
            )

    def _read_record(self) -> dict[str, Any]:
        if not self._record.exists():
            return {}
        with _reading(self._record):
            record = json.loads(self._record.read_bytes())
            _check_version(record["format_version"], self._record)
            return {key: record[key] for key in ("identity", "fresh", "finished")}

    def _write_record(self, **status: Any) -> None:
        record = {"format_version": FORMAT_VERSION, "identity": self._identity, **status}
        write_atomically(self._record, json.dumps(record, indent=2).encode())


def _check_version(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise AdapterError(f"{path} was written by a newer bbadapt. Upgrade bbadapt to resume it.")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, safetensors.SafetensorError):
        raise AdapterError(
            f"{path} is damaged. Restore it, or use another --out: paid replies stay cached."
        ) from None
