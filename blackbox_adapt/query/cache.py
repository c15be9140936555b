"""One provider's stored replies, and which of them may be used together.

Replies are stamped with a serial number, and the provider's record says which serials count as the present
model's, so retiring replies deletes none.
"""

from __future__ import annotations

import hashlib
import json
import struct
import threading
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..core.secrets import reveal
from ..errors import UsageError
from ..provider import Provider
from .drift import ModelChanged, agree, digest
from .record import RecordFile
from .reference import Reference
from .replies import Row
from .store import DiskStore, TemporaryStore

#: An interrupted fresh run is continued for this long.
_FRESH_SECONDS = 24 * 3600
#: A fresh run compares its first replies with those that they replace; a few that agree vouch for the rest.
_COMPARED, _ENOUGH_AGREEING = 32, 3
# The serial, whether the scores are JSON (else float32), and the length of the version.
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


class ReplyCache:
    """`fitted` is the reference that the replies are for. Without one, a new version is a change of model."""

    def __init__(
        self, provider: Provider, *, scope: str | None, fresh: bool, fitted: Reference | None
    ) -> None:
        self._info = info = provider.info
        labels = None if info.labels is None else list(info.labels)
        try:
            identity = reveal(dict(info.identity), provider.secrets)
            name = json.dumps([identity, None if identity else scope, labels], sort_keys=True)
        except (TypeError, ValueError) as error:
            raise UsageError(f"A provider's identity must be JSON ({error}).") from None
        self.name = hashlib.sha256(name.encode()).hexdigest()[:32]
        self.store = DiskStore() if info.identity or scope else TemporaryStore()
        #: The model version in the replies used so far.
        self.version = fitted.version if fitted else None
        self.fresh, self.takes_any_version = fresh, fresh or fitted is not None
        self.opened_at = time.time()
        self._lock = threading.RLock()
        self._file = RecordFile(self.store.folder, self.name)
        with self._file.editing() as record:
            self.serial = self.first_serial = record.next_serial()
            if fresh and not (record.fresh and 0 <= self.opened_at - record.fresh[1] < _FRESH_SECONDS):
                record.fresh = (self.serial, self.opened_at)
        self._start = record.model_copy()
        self._fresh_from = record.fresh[0] if fresh and record.fresh else 0
        # What a fresh layer has learnt about earlier replies: their serials, and whether a check vouches.
        self._agreed: list[int] = []
        self._differed: list[int] = []
        self._checked, self._noise = False, 0.0

    @property
    def reference(self) -> Reference | None:
        return self._file.current.reference

    @property
    def vouched_from(self) -> int:
        """The first serial whose replies come from the model that was last checked."""
        vouched = self._file.current.vouched
        return self.first_serial if vouched is None else min(vouched, self.first_serial)

    def checked_at(self, reference: Reference | None) -> float:
        """When any run last found the model to be that of `reference`."""
        return self._file.current.checked_at if self._is_present(reference) else 0.0

    def keys(self, images: np.ndarray) -> list[bytes]:
        prefix = f"{self.name}{images.shape[1:]}".encode()
        keys = []
        for image in images:
            key = hashlib.sha256(prefix)
            key.update(np.ascontiguousarray(image).data)
            keys.append(key.digest())
        return keys

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Entry]:
        """The replies that this layer may use."""
        record = self._file.current
        versions = (None, self.version or record.version)
        return {
            key: entry
            for key, entry in self._entries(keys).items()
            if entry.serial >= self._fresh_from and record.allows(entry.serial) and entry.version in versions
        }

    def put(self, rows: Mapping[bytes, Row], version: str | None) -> None:
        """Store replies. They are paid for, so they are kept even if `ModelChanged` is raised."""
        with self._lock:
            if self.fresh and len(self._agreed) + len(self._differed) < _COMPARED:
                self._retire_unvouched(rows, version)
            elif not self.fresh and self._file.current.fresh:
                # These must not pass for the replies of an interrupted fresh run.
                self.end_fresh_run()
            self.store.put({key: Entry(row, version, self.serial).encode() for key, row in rows.items()})
        self.note_version(version)

    def note_version(self, version: str | None) -> None:
        if version is None or version == self.version == self._file.current.version:
            return
        with self._lock:
            expected = self.version or (None if self.takes_any_version else self._start.version)
            if expected not in (None, version):
                raise ModelChanged(f"its replies came from version {expected!r}, and now from {version!r}")
            with self._file.editing() as record:
                record.version = self.version = version

    def note_check(self, reference: Reference, noise: float | None, *, replace: bool, shared: bool) -> None:
        """The model is that of `reference`. If `shared`, other runs may rely on this check for a while."""
        with self._lock, self._file.editing() as record:
            same = reference.same_model(record.reference, self._info.kind) if record.reference else None
            self.serial = record.unconfirmed = record.next_serial()
            if same is False:
                record.since, record.void = self.serial, []
            if not same or replace:
                record.reference = Reference(
                    size=reference.size, replies=reference.replies, noise=reference.noise
                )
                record.checked_at = 0.0
            if not same or record.vouched is None:
                record.vouched = self.serial
            if shared:
                record.checked_at = time.time()
            self._start.since = max(self._start.since, record.since if same is False else 0)
            self._checked, self._noise = reference.tells_images_apart(self._info.kind), noise or 0.0

    def note_vouched(self, serial: int, *, shared: bool) -> None:
        """Images with replies of that serial were sent again, and got the same."""
        with self._lock, self._file.editing() as record:
            record.vouched = serial
            if shared and not (record.reference and record.reference.usable):
                record.checked_at = time.time()

    def retire(self, *, through: int) -> None:
        with self._lock, self._file.editing() as record:
            record.since = self._start.since = max(record.since, through + 1)

    def forget_model(self) -> None:
        with self._lock, self._file.editing() as record:
            record.since = self._start.since = self.serial
            record.reference, record.checked_at = None, 0.0

    def void_unconfirmed(self, reference: Reference | None) -> None:
        """The model is no longer that of `reference`, and nobody knows since when."""
        with self._lock, self._file.editing() as record:
            present = self._is_present(reference)
            first = min(self.serial, record.unconfirmed or self.serial) if present else self.serial
            spells = [spell for spell in record.void if spell[0] < first or not present]
            record.void = [*spells, (first, record.serial if present else first)]
            record.checked_at = 0.0 if present else record.checked_at
            if not (reference and reference.usable):
                # No check of cards will give this layer a new serial.
                self.serial = record.next_serial()

    def end_fresh_run(self) -> None:
        with self._lock, self._file.editing() as record:
            record.fresh = None

    def _is_present(self, reference: Reference | None) -> bool:
        known = self.reference
        if reference is None or known is None or reference is known:
            return reference is known
        return bool(reference.same_model(known, self._info.kind))

    def _entries(self, keys: Sequence[bytes]) -> dict[bytes, Entry]:
        entries = map(Entry.decode, self.store.get(keys))
        return {key: entry for key, entry in zip(keys, entries, strict=True) if entry}

    def _retire_unvouched(self, rows: Mapping[bytes, Row], version: str | None) -> None:
        """Before fresh replies are stored, retire the earlier ones that nothing vouches for.

        A passed check or an unchanged version vouches for all. Otherwise a few replies that come back the
        same vouch for those of their serial and later ones. Many that differ retire theirs and all before.
        """
        info, start = self._info, self._start
        for key, old in list(self._entries(list(rows)).items())[:_COMPARED]:
            if start.allows(old.serial) and old.serial < self._fresh_from:
                same = agree(
                    [digest(old.row, info.labels)], [digest(rows[key], info.labels)], info.kind, self._noise
                )
                (self._agreed if same else self._differed).append(old.serial)
        since = self._fresh_from
        if self._checked or (version is not None and version == start.version):
            since = start.since
        elif len(self._agreed) >= _ENOUGH_AGREEING:
            since = sorted(self._agreed)[_ENOUGH_AGREEING - 1]
        if 3 * len(self._differed) > len(self._agreed) and len(self._differed) > self._checked:
            since = max(since, max(self._differed) + 1)
        if (since := max(since, start.since)) != self._file.current.since:
            with self._file.editing() as record:
                record.since = since
