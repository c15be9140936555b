"""Images in, replies out: from the cache where possible, and within the caps."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Self, cast

import torch
from torch import Tensor

from ..errors import CapReached, UsageError
from ..provider import Provider
from .cache import Entry, ReplyCache
from .drift import DRIFT_CHECKS, ModelChanged, drifted
from .meter import Account, Meter
from .pace import Pacer
from .replies import Answers, Batch, ImagesRejected, Reader, Replies, Row
from .sender import Call, Sender

__all__ = ["DRIFT_CHECKS", "Answers", "ImagesRejected", "ModelChanged", "QueryLayer", "Replies"]


class QueryLayer:
    """Asks `provider` about images, charging `meter`. Use it from one thread, and close it.

    `rate` replaces the provider's. `fresh` ignores the replies stored so far. `scope` stands in for an
    empty identity; with neither, replies last only as long as the layer.
    """

    def __init__(
        self,
        provider: Provider,
        meter: Meter,
        *,
        rate: float | None = None,
        fresh: bool = False,
        scope: str | None = None,
    ) -> None:
        self.provider, self.meter = provider, meter
        #: Images answered without being sent, repeats within a call included.
        self.cache_hits = 0
        #: Given the number of images just answered. Calls may come from other threads, but never overlap.
        self.on_progress: Callable[[int], object] | None = None
        self._info = info = provider.info
        self._free = not (info.remote or info.may_cost)
        self._drift_checked = self._free and bool(info.identity)
        self._progress_lock = threading.Lock()
        self._reader = Reader(info)
        with ExitStack() as stack:
            self._cache = ReplyCache(info, scope=scope, fresh=fresh)
            stack.callback(self._cache.store.close)
            pacer = None
            if (rate := info.rate if rate is None else rate) is not None:
                pacer = Pacer(info.host or self._cache.name, rate, info.max_batch)
                stack.callback(pacer.close)
            self._sender = Sender(provider, self._reader, pacer)
            stack.callback(self._sender.close)
            self._open = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._open.close()

    @property
    def version(self) -> str | None:
        """The model version in the replies so far, stored or new."""
        return self._cache.version

    def uncached(self, images: Tensor) -> int:
        """The images that `ask` would send, apart from retries and up to `DRIFT_CHECKS` resent ones."""
        _check_images(images)
        keys = list(set(self._cache.keys(images.cpu().numpy())))
        return len(keys) - len(self._cache.get(keys))

    def ask(
        self, images: Tensor, *, account: Account = "learn", keep: int = 0, recurring: bool = True
    ) -> Replies:
        """Replies to uint8 N x H x W x 3 `images`: a float32 tensor on their device, or one mapping each.

        `keep` images of the cap stay unspent, or `CapReached` is raised. Images that are not `recurring`
        bypass the cache if the provider is local and free. `ImagesRejected` holds partial results.
        """
        answers = self.answer(images, account=account, keep=keep, recurring=recurring)
        self.settle()
        if answers.refused:
            raise ImagesRejected(answers.refused, answers.replies)
        return answers.replies

    def answer(
        self, images: Tensor, *, account: Account = "learn", keep: int = 0, recurring: bool = True
    ) -> Answers:
        """`ask` for a caller that goes on without refused images.

        It does not wait for an accelerator, so scores that bypass the cache are unchecked until `settle`.
        """
        _check_images(images)
        if not len(images):
            return Answers(self._reader.join([], images.device), [], {})
        if self._free and not recurring:
            return self._ask_directly(images, account, keep)

        keys = self._cache.keys(images.cpu().numpy())
        copies = Counter(keys)
        first = {key: position for position, key in reversed(list(enumerate(keys)))}
        stored = self._cache.get(list(copies))
        missing = [first[key] for key in copies if key not in stored]
        for entry in stored.values():
            self._cache.reuse(entry)
            self._reader.check_row(entry.row)
        self.meter.require(account, len(missing), keep=keep)
        if not self._drift_checked:
            self._check_drift(
                images, {first[key]: stored[key] for key in stored}, account, keep + len(missing)
            )
        rows = {key: entry.row for key, entry in stored.items()}
        self._report(sum(copies[key] for key in stored), sent=0)

        def deliver(positions: Sequence[int], batch: Batch, version: str | None) -> None:
            new = {keys[position]: row for position, row in self._rows(positions, batch).items()}
            self._cache.put(new, version)
            rows.update(new)
            self._report(sum(copies[key] for key in new), sent=len(new))

        rejected = self._send(images, missing, account, keep, deliver)
        refused = {position: rejected[first[key]] for position, key in enumerate(keys) if key not in rows}
        answered = {position: rows[key] for position, key in enumerate(keys) if key in rows}
        return self._answers(answered, refused, images.device)

    def settle(self) -> None:
        """Wait for the scores that `answer` left on an accelerator, and raise if any is impossible."""
        self._reader.settle()

    def _ask_directly(self, images: Tensor, account: Account, keep: int) -> Answers:
        self.meter.require(account, len(images), keep=keep)
        batches: list[tuple[Sequence[int], Batch]] = []

        def deliver(positions: Sequence[int], batch: Batch, version: str | None) -> None:
            self._cache.note_version(version)
            batches.append((positions, batch))
            self._report(len(positions), sent=len(positions))

        everything = list(range(len(images)))
        refused = self._send(images, everything, account, keep, deliver)
        batches.sort(key=lambda pair: pair[0][0])
        tensors = [batch for _, batch in batches if isinstance(batch, Tensor)]
        if len(tensors) == len(batches) and [p for ps, _ in batches for p in ps] == everything:
            scores = torch.cat(tensors)
            self._reader.check_values(scores)
            return Answers(scores.to(images.device), everything, {})
        rows = {position: row for pair in batches for position, row in self._rows(*pair).items()}
        return self._answers(rows, refused, images.device)

    def _answers(self, rows: dict[int, Row], refused: dict[int, str], device: torch.device) -> Answers:
        positions = sorted(rows)
        replies = self._reader.join([rows[position] for position in positions], device)
        return Answers(replies, positions, dict(sorted(refused.items())))

    def _check_drift(self, images: Tensor, stored: dict[int, Entry], account: Account, keep: int) -> None:
        """Resend the images with the oldest replies. The old replies stay, so that a run replays exactly."""
        earlier = [
            p for p, entry in stored.items() if entry.serial != self._cache.serial and not entry.version
        ]
        chosen = sorted(sorted(earlier, key=lambda p: stored[p].serial)[:DRIFT_CHECKS])
        room = self.meter.room(account)
        if not chosen or (room is not None and room - keep < len(chosen)):
            return
        new: dict[int, Row] = {}

        def deliver(positions: Sequence[int], batch: Batch, version: str | None) -> None:
            self._cache.note_version(version)
            new.update(self._rows(positions, batch))

        with suppress(CapReached):
            self._send(images, chosen, account, keep, deliver)
        self._drift_checked = True
        if drifted([(stored[p].row, row) for p, row in new.items()], self._info.kind):
            self._cache.note_drift(max(stored[p].serial for p in new))
            raise ModelChanged("images that were sent again got other scores than the stored ones")

    def _send(
        self,
        images: Tensor,
        positions: Sequence[int],
        account: Account,
        keep: int,
        deliver: Callable[[Sequence[int], Batch, str | None], None],
    ) -> dict[int, str]:
        def charge(count: int) -> None:
            if not self._free:
                self._cache.store.require_space()
            self.meter.charge(account, count, keep=keep, durable=self._info.may_cost)

        call = Call(images, positions, charge, deliver)
        self._sender.send(call)
        return call.rejected

    def _rows(self, positions: Sequence[int], batch: Batch) -> dict[int, Row]:
        # The sender has taken out the failures.
        return dict(zip(positions, cast("Sequence[Row]", self._reader.rows(batch)), strict=True))

    def _report(self, answered: int, *, sent: int) -> None:
        with self._progress_lock:
            self.cache_hits += answered - sent
            if answered and self.on_progress:
                self.on_progress(answered)


def _check_images(images: Tensor) -> None:
    if not isinstance(images, Tensor) or images.dtype != torch.uint8 or images.shape[3:] != (3,):
        raise UsageError("Images must be a uint8 tensor of shape N x H x W x 3.")
