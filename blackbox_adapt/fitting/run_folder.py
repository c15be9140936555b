"""The `run/` folder inside `--out`: which fit owns it, what it has spent, and its checkpoint."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
from filelock import FileLock, Timeout
from torch import Tensor

from ..core.paths import RUN_RECORD, write_atomically
from ..errors import AdapterError, UsageError
from ..query.drift import ModelChanged
from ..query.reference import Reference
from .identity import FitIdentity, fingerprint, format_1_data_digest, only_adds, same_pool

FORMAT_VERSION = 2
SPENDING = RUN_RECORD.with_name("spending.json")
#: Remembers whether a finished fit has already bought what it wanted of the same unlabelled images.
POOL_TAUGHT = "pool taught"
_OUTPUTS = ("adapter.json", "weights.safetensors", "history.csv", "report.html")


class RunFolder:
    """The folder `out`, as the fit with this `identity` finds it."""

    def __init__(self, out: Path, identity: FitIdentity) -> None:
        self.out, self._identity = out, identity
        self._record = out / RUN_RECORD
        self._folder = self._record.parent
        self._checkpoint = self._folder / "checkpoint.safetensors"
        self._reference = self._folder / "reference.json"
        self._memory = self._folder / "remembered.json"
        self.spending = out / SPENDING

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
        stored = record.get("identity", {})
        changed = [key for key, value in self._identity.current.items() if stored.get(key) != value]
        if fresh:
            # The same command must resume an interrupted fit, also one that began with --fresh.
            return not changed and record["fresh"]
        if record and changed and not self.grows:
            reason = f"a fit that differs in its {' and '.join(changed)}"
        elif not record and (found := [name for name in _OUTPUTS if (self.out / name).exists()]):
            reason = found[0]
        else:
            return bool(record)
        raise UsageError(
            f"The folder {self.out} already holds {reason}. "
            "Only more images or classes can be added in place. Use another --out, or "
            "pass --fresh to replace it, which pays for the provider's replies again."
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
                for path in (self._checkpoint, self._memory, self._reference, self.spending):
                    path.unlink(missing_ok=True)
                self._write_record(
                    name=fingerprint(self._identity.current), fresh=fresh, finished=None, refit=False
                )
            elif self.grows:
                self._begin_refit()
            try:
                yield resumed
            except ModelChanged:
                # Its message sends the user to --fresh, which must then start again.
                self._update_record(fresh=False)
                raise

    @property
    def finished(self) -> dict[str, Any] | None:
        """What `finish` was last told about this run."""
        return None if self.grows else self._read_record().get("finished")

    @property
    def grows(self) -> bool:
        """Whether this fit adds to the data of the one that is here."""
        record = self._read_record()
        return bool(record) and only_adds(record["identity"], self._identity.current)

    @property
    def refits(self) -> bool:
        """Whether this run began by adding data to a finished fit, whose adapter it replaces."""
        return self._read_record()["refit"]

    @property
    def scope(self) -> str:
        """What the replies of a provider without an identity are kept under, for this run alone."""
        return f"{self.out.resolve()} {self._read_record()['name']}"

    @property
    def has_progress(self) -> bool:
        """Whether anything here was learnt from the provider's replies."""
        return self._checkpoint.exists() or bool(self.finished) or self.refits

    @property
    def reference(self) -> Reference | None:
        """The model that this run began with. If the file is lost, the cache's record stands in for it."""
        try:
            return Reference.model_validate_json(self._reference.read_bytes())
        except (OSError, ValueError):
            return None

    def keep_reference(self, reference: Reference) -> None:
        write_atomically(self._reference, reference.model_dump_json(exclude={"form"}).encode())

    def remember(self, name: str, find: Callable[[], Any]) -> Any:
        with _reading(self._memory):
            memory = dict(json.loads(self._memory.read_bytes())) if self._memory.exists() else {}
        if name not in memory:
            memory[name] = find()
            write_atomically(self._memory, json.dumps(memory).encode())
        return memory[name]

    def finish(self, **facts: Any) -> None:
        self._update_record(fresh=False, finished=facts)

    def save_checkpoint(self, tensors: Mapping[str, Tensor], state: Mapping[str, Any]) -> None:
        copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
        metadata = {"format_version": str(FORMAT_VERSION), "state": json.dumps(state)}
        write_atomically(self._checkpoint, safetensors.torch.save(copies, metadata))

    def load_checkpoint(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        if not self._checkpoint.exists():
            return None
        with _reading(self._checkpoint), safetensors.safe_open(self._checkpoint, "pt") as file:
            _check_version(version := int(file.metadata()["format_version"]), self._checkpoint)
            names = file.keys()
            # Format 1 chose such weights on images that now judge them. Its paid replies are reused instead.
            if version == 1 and {"stop.start", "prompt.captions"}.intersection(names):
                return None
            return {name: file.get_tensor(name).clone() for name in names}, json.loads(
                file.metadata()["state"]
            )

    def _begin_refit(self) -> None:
        """Start a new count of spending, and keep the earlier one beside it."""
        record = self._read_record()
        old, new = record["identity"], self._identity.current
        taught = bool(record["finished"]) or self.remember(POOL_TAUGHT, bool)
        self._checkpoint.unlink(missing_ok=True)
        self._memory.unlink(missing_ok=True)
        if old["data"].keys() != new["data"].keys():
            # A provider that scores text gives other replies for other classes.
            self._reference.unlink(missing_ok=True)
        elif same_pool(old["unlabelled images"], new["unlabelled images"]):
            self.remember(POOL_TAUGHT, lambda: taught)
        if record["finished"] and self.spending.exists():
            number = len(list(self._folder.glob("spending-*.json"))) + 1
            self.spending.rename(self._folder / f"spending-{number}.json")
        self._update_record(fresh=False, finished=None, refit=bool(record["finished"] or record["refit"]))

    def _read_record(self) -> dict[str, Any]:
        if not self._record.exists():
            return {}
        with _reading(self._record):
            record = json.loads(self._record.read_bytes())
            _check_version(record["format_version"], self._record)
            if record["format_version"] == 1:
                record |= self._from_format_1(record["identity"])
            return {key: record[key] for key in ("identity", "name", "fresh", "finished", "refit")}

    def _from_format_1(self, digests: dict[str, str]) -> dict[str, Any]:
        """Format 1 kept only digests. Each that is this fit's stands for what this fit has now."""
        identity = {
            key: self._identity.current[key]
            if any(each[key] == old for each in self._identity.format_1)
            else old
            for key, old in digests.items()
        }
        identity["data"] = self._data_of_saved_adapter(digests["data"]) or identity["data"]
        return {
            "identity": identity | {"unlabelled images": None},
            "name": fingerprint(digests),
            "refit": False,
        }

    def _data_of_saved_adapter(self, format_1_digest: str) -> dict[str, Any] | None:
        """The part of this fit's data that has the digest, which the adapter's list of images picks out."""
        try:
            trained = set(json.loads((self.out / "adapter.json").read_bytes())["training_digests"])
        except (OSError, ValueError, KeyError, TypeError):
            return None
        data = {
            name: each | {"images": images}
            for name, each in self._identity.current["data"].items()
            if (images := [image for image in each["images"] if image in trained])
        }
        return data if format_1_data_digest(data) == format_1_digest else None

    def _update_record(self, **changes: Any) -> None:
        self._write_record(**self._read_record() | changes)

    def _write_record(self, **record: Any) -> None:
        record |= {"format_version": FORMAT_VERSION, "identity": self._identity.current}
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
            f"{path} is damaged. Restore it, or use another --out. The replies that you paid for are "
            "still in the cache."
        ) from None
