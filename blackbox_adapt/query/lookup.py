"""One call through the cache: take what is stored, check the model, and pay once for the rest."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial as bind

from torch import Tensor

from ..core.paths import cache_dir
from ..errors import CapReached
from . import retry
from .cache import Entry
from .call import Call, log
from .channel import Channel, controls
from .claims import claimed, failed_among, note_failed
from .drift import DRIFT_CHECKS
from .guard import Guard
from .replies import Answers, Batch, Row
from .request import Bill

_POLL_SECONDS = 0.1
#: A run that has stored none of its images for this long may be suspended, so they are sent after all.
_LONGEST_WAIT_SECONDS = 120


class Lookup:
    """If `partial`, a cap that does not cover every image is no error."""

    def __init__(self, channel: Channel, guard: Guard, images: Tensor, bill: Bill, *, partial: bool) -> None:
        self._channel, self._cache, self._guard = channel, channel.cache, guard
        self._images, self._bill, self._partial = images, bill, partial
        self._keys = self._cache.keys(images.cpu().numpy())
        self._copies = Counter(self._keys)
        self._first = {key: position for position, key in reversed(list(enumerate(self._keys)))}
        self._rows: dict[bytes, Row] = {}
        self._rejected: dict[int, str] = {}
        #: Replies that are believed only if they come again, with their versions.
        self._doubted: dict[bytes, tuple[Row, str | None]] = {}
        #: The positions of stored replies that proved wrong.
        self._dropped: set[int] = set()
        #: Whether replies are paid for, and other runs see them.
        self._shared = not channel.free and self._cache.store.folder is not None

    def run(self) -> Answers:
        self._take(self._checked_stored())
        stored, missing = list(self._rows.values()), self._lacking(self._copies)
        if self._shared:
            self._send_once(missing)
        else:
            self._send(missing)
        new = [self._rows[key] for key in missing if key in self._rows]
        self._guard.after(self._channel.prober(self._bill, self._images), self._bill.account, stored, new)
        first, rejected = self._first, self._rejected
        refused = {p: rejected[first[key]] for p, key in enumerate(self._keys) if first[key] in rejected}
        answered = {p: self._rows[key] for p, key in enumerate(self._keys) if key in self._rows}
        return self._channel.answers(answered, refused, self._images.device)

    def _checked_stored(self) -> dict[bytes, Entry]:
        """The stored replies that may be used, once the checks that are due have been made."""
        channel, guard, bill, keys = self._channel, self._guard, self._bill, list(self._copies)
        stored = channel.stored(keys)
        needed = len(keys) - len(stored)
        required = guard.required(bill.account, len(self._images))
        if needed and not self._partial:
            bill.require(needed + required)
        # A cap that will be reached anyway is no reason to go without a check.
        comes_first = required or guard.resuming or needed > bill.room >= 2 * DRIFT_CHECKS
        prober = channel.prober(bill, self._images, needed=0 if comes_first else needed)
        if guard.before(prober, self._images):
            stored = channel.stored(keys)
        self._dropped = dropped = guard.vouch(
            prober, self._images, {self._first[key]: stored[key] for key in stored}
        )
        stored = {key: entry for key, entry in stored.items() if self._first[key] not in dropped}
        if len(keys) - len(stored) > needed and not self._partial:
            bill.require(len(keys) - len(stored))
        return stored

    def _send_once(self, keys: Sequence[bytes]) -> None:
        """Send those that no other run is sending, and wait for the rest."""
        progress_at, announced = time.monotonic(), False
        while keys:
            with claimed(cache_dir() / "claims" / self._cache.name, keys) as free:
                self._take(
                    self._channel.stored([key for key in keys if self._first[key] not in self._dropped])
                )
                waited = time.monotonic() - progress_at
                mine = set(keys if waited > _LONGEST_WAIT_SECONDS else free)
                self._send(self._lacking(key for key in keys if key in mine))
            theirs = self._lacking(key for key in keys if key not in mine)
            if len(theirs) < len(keys):
                progress_at = time.monotonic()
            elif waited > retry.BACKOFF.announced and not announced:
                announced = True
                log.warning("Waiting for another run that is sending %d of the same images.", len(theirs))
            if keys := theirs:
                time.sleep(_POLL_SECONDS)

    def _send(self, keys: Sequence[bytes]) -> None:
        self._call(keys)
        # One image with each new label is sent again. If that one gets it again, it is a label.
        while doubted := {key: self._doubted[key] for key in self._lacking(self._doubted)}:
            again = {frozenset(row): key for key, (row, _) in doubted.items() if self._guard.doubts(row)}
            if self._bill.room >= len(again):
                self._call(list(again.values()))
            for key, (row, version) in doubted.items():
                settled = key in again.values() or not self._guard.doubts(row)
                if settled and key not in self._rows:
                    self._rejected.pop(self._first[key], None)
                    self._store({key: row}, version)

    def _call(self, keys: Sequence[bytes]) -> None:
        if self._partial:
            keys = keys[: int(min(len(keys), self._bill.room))]
        if not keys:
            return
        known_bad = {self._first[key] for key in failed_among(keys)} if self._shared else ()
        positions, answered = [self._first[key] for key in keys], [self._first[key] for key in self._rows]
        call = Call(
            self._images,
            positions,
            self._bill,
            self._deliver,
            bind(controls, self._images, answered),
            alone=known_bad,
            failed_before=known_bad,
            rejected=self._rejected,
        )
        try:
            self._channel.sender.send(call)
        except CapReached:
            if not self._partial:
                raise
        if call.misfits:
            self._guard.note_surprise()
        if self._shared:
            note_failed(self._keys[position] for position in call.failed_at)

    def _deliver(self, positions: Sequence[int], batch: Batch, version: str | None) -> None:
        new = {self._keys[position]: row for position, row in self._channel.rows(positions, batch).items()}
        for key, row in list(new.items()):
            if key in self._doubted:
                if isinstance(row, dict) and not row.keys().isdisjoint(self._doubted[key][0]):
                    self._guard.note_repeated(row)
            elif self._guard.doubts(row):
                self._doubted[key] = new.pop(key), version
        self._store(new, version)

    def _store(self, new: Mapping[bytes, Row], version: str | None) -> None:
        self._cache.put(new, version)
        self._rows.update(new)
        self._channel.report(sum(self._copies[key] for key in new), len(new))

    def _take(self, entries: Mapping[bytes, Entry]) -> None:
        for key, entry in entries.items():
            self._cache.version = self._cache.version or entry.version
            self._rows[key] = entry.row
        self._channel.report(sum(self._copies[key] for key in entries), 0)

    def _lacking(self, keys: Iterable[bytes]) -> list[bytes]:
        return [key for key in keys if key not in self._rows]
