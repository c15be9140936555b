"""One provider's stored replies, and which of them may be used together.

Each layer takes a serial number and stamps the replies it stores. A small record for each provider says
from which serial on replies count as the current model's, so retiring replies deletes none.
"""

from __future__ import annotations

import hashlib
import json
import struct
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from ..core.paths import write_atomically
from ..errors import UsageError
from ..provider import ProviderInfo
from .drift import DRIFT_CHECKS, ModelChanged, agree
from .replies import Row
from .store import DiskStore, MemoryStore, StoreError, explained

# The layer's serial, whether the scores are JSON (else float32), and the length of the version.
_HEADER = struct.Struct("<Q?I")


class Entry(NamedTuple):
    row: Row
    version: str | None
    serial: int

    def encode(self) -> bytes:
        row, version = self.row, (self.version or "").encode(errors="replace")
        scores = json.dumps(row).encode() if isinstance(row, dict) else row.astype("<f4").tobytes()
        return _HEADER.pack(self.serial, isinstance(row, dict), len(version)) + version + scores

    @classmethod
    def decode(cls, value: bytes | None) -> Entry | None:
        """A damaged value reads as a miss."""
        if value is None:
            return None
        try:
            serial, is_json, length = _HEADER.unpack_from(value)
            end = _HEADER.size + length
            row = dict(json.loads(value[end:])) if is_json else np.frombuffer(value, "<f4", offset=end)
            return cls(row, value[_HEADER.size : end].decode() or None, serial)
        except (struct.error, ValueError, TypeError):
            return None


@dataclass
class _Record:
    #: The last serial given out, the first whose replies are current, and the last known to have drifted.
    serial: int = 0
    since: int = 0
    drifted: int = 0
    version: str | None = None


class ReplyCache:
    def __init__(self, info: ProviderInfo, *, scope: str | None, fresh: bool) -> None:
        labels = None if info.labels is None else list(info.labels)
        try:
            name = json.dumps([dict(info.identity), None if info.identity else scope, labels], sort_keys=True)
        except (TypeError, ValueError) as error:
            raise UsageError(f"A provider's identity must be JSON ({error}).") from None
        self.name = hashlib.sha256(name.encode()).hexdigest()[:32]
        self.store = DiskStore() if info.identity or scope else MemoryStore()
        #: The model version in the replies used so far.
        self.version: str | None = None
        self._kind, self._fresh = info.kind, fresh
        self._lock = threading.Lock()
        self._unshared = _Record()
        with self._record() as record:
            record.serial += 1
        self._start = replace(record)
        self.serial = record.serial
        # What a fresh layer has learnt about earlier replies, and last wrote to the record.
        self._agreed: list[int] = []
        self._last_differing = 0
        self._since: int | None = None

    def keys(self, images: np.ndarray) -> list[bytes]:
        prefix = f"{self.name}{images.shape[1:]}".encode()
        keys = []
        for image in images:
            digest = hashlib.sha256(prefix)
            digest.update(np.ascontiguousarray(image).data)
            keys.append(digest.digest())
        return keys

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Entry]:
        """The replies that this layer may use."""
        since = self.serial if self._fresh else self._start.since
        expected = self._expected_version()
        return {
            key: entry
            for key, entry in self._entries(keys).items()
            if entry.serial >= since and entry.version in (None, expected)
        }

    def reuse(self, entry: Entry) -> None:
        if entry.serial <= self._start.drifted:
            raise ModelChanged("an earlier run found that its answers differ from the stored ones")
        self.version = self.version or entry.version

    def put(self, rows: Mapping[bytes, Row], version: str | None) -> None:
        """Store replies. They are paid for, so they are kept even if `ModelChanged` is raised."""
        with self._lock:
            if self._fresh:
                self._retire(rows, version)
            self.store.put({key: Entry(row, version, self.serial).encode() for key, row in rows.items()})
        self.note_version(version)

    def note_version(self, version: str | None) -> None:
        if version is None or version == self.version:
            return
        with self._lock:
            expected = self._expected_version()
            if expected not in (None, version):
                raise ModelChanged(f"its replies came from version {expected!r}, and now from {version!r}")
            if expected is None:
                with self._record() as record:
                    record.version = record.version or version
            self.version = version

    def note_drift(self, serial: int) -> None:
        """Without this, a later run could pass its check on newer replies and go on to use these."""
        self._start.drifted = max(self._start.drifted, serial)
        with self._record() as record:
            record.drifted = max(record.drifted, serial)

    def _expected_version(self) -> str | None:
        return self.version or (None if self._fresh else self._start.version)

    def _entries(self, keys: Sequence[bytes]) -> dict[bytes, Entry]:
        entries = map(Entry.decode, self.store.get(keys))
        return {key: entry for key, entry in zip(keys, entries, strict=True) if entry}

    def _retire(self, rows: Mapping[bytes, Row], version: str | None) -> None:
        """Before fresh replies are stored, retire the earlier ones that nothing vouches for.

        An unchanged version vouches for all. Otherwise a few replies that come back the same vouch for
        those of their layer and of later ones. One that differs retires its layer's and all before.
        """
        for key, old in self._entries(list(rows)).items():
            if not self._start.since <= old.serial < self.serial:
                continue
            if old.version == version and agree(old.row, rows[key], self._kind):
                self._agreed = sorted([*self._agreed, old.serial])[:DRIFT_CHECKS]
            else:
                self._last_differing = max(self._last_differing, old.serial)
        vouched = self.serial
        if version is not None and version == self._start.version:
            vouched = max(self._start.since, self._start.drifted + 1)
        elif len(self._agreed) == DRIFT_CHECKS:
            vouched = self._agreed[-1]
        if (since := max(vouched, self._last_differing + 1)) != self._since:
            with self._record() as record:
                record.since, record.drifted = since, 0
                if self._since is None:
                    record.version = version
            self._since = since

    @contextmanager
    def _record(self) -> Iterator[_Record]:
        """Read, change and write the provider's record, as one step among processes."""
        if self.store.folder is None:
            yield self._unshared
            return
        path = self.store.folder / "models" / f"{self.name}.json"
        with explained(self.store.folder), FileLock(self.store.folder / "models.lock"):
            try:
                record = _Record(**json.loads(path.read_bytes())) if path.exists() else _Record()
            except (ValueError, TypeError):
                raise StoreError(f"{path} is damaged. Restore it, or run `bbadapt cache clear`.") from None
            yield record
            write_atomically(path, json.dumps(asdict(record)).encode())
