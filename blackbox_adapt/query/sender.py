"""Getting images to a provider: batches and retries, and telling a bad image from a broken service."""

from __future__ import annotations

import math
import threading
import time
from dataclasses import dataclass, replace
from functools import partial

from torch import Tensor

from ..errors import CapReached
from . import retry
from .call import Call
from .failures import Failure, Kind
from .form import Misfit
from .outages import Outages
from .request import Requester
from .workers import Workers

#: Times that a request is turned away, with nothing else answered, before the service is in doubt.
_STALLED = 3


def png_bound(height: int, width: int) -> int:
    """The most bytes in a PNG of this size: noise does not compress, and deflate and chunks add a little."""
    raw = height * (3 * width + 1)
    return raw + raw // 256 + 256


@dataclass
class _Job:
    positions: list[int]
    failures: int = 0
    #: Times that it was turned away: in all, and since anything was last answered.
    turned_away: int = 0
    in_silence: int = 0
    first_failed_at: float = math.inf
    last_failed_at: float = -math.inf


class Sender:
    """Threads may send through it at once."""

    def __init__(self, requester: Requester, patience: float) -> None:
        self._requester, self._health = requester, requester.health
        self._info = info = requester.provider.info
        self._free = not (info.remote or info.may_cost)
        self._max_batch = requester.pacer.max_batch if requester.pacer else max(1, info.max_batch)
        self._threads = max(1, info.max_concurrency)
        # Ctrl-C lands in the main thread, so a reply worth keeping is always awaited in another.
        self._workers = Workers(self._threads) if self._threads > 1 or not self._free else None
        self._outages, self._preparing = Outages(requester, patience), threading.Lock()
        #: Whether the provider's next errands are to distrust what it has stored.
        self.fresh_errands = False

    def send(self, call: Call) -> None:
        """Return when every image is delivered or rejected. A failure waits for the requests in flight."""
        if not call.positions:
            return
        copies = min(self._threads, call.requests(self.batch_size(call.images)))
        call.run(partial(self._drain, call), copies, self._workers, self._health)
        if call.failed_at:
            call.run(partial(self._blame_images, call), 1, self._workers, self._health)

    def close(self) -> None:
        if self._workers:
            self._workers.close()

    def batch_size(self, images: Tensor) -> int:
        if (limit := self._info.max_request_bytes) is None:
            return self._max_batch
        return max(1, min(self._max_batch, limit // png_bound(*images.shape[1:3])))

    def _drain(self, call: Call) -> None:
        self._run_errands(call)
        while not call.stop.is_set():
            with self._requester.slots.held(call.stop):
                if not (positions := call.take(self.batch_size(call.images))):
                    return
                self._finish(call, _Job(positions))

    def _run_errands(self, call: Call) -> None:
        provider = self._requester.provider
        with self._preparing:
            while not call.stop.is_set() and (errands := provider.errands(fresh=self.fresh_errands)):
                self.fresh_errands = False
                for errand in errands:
                    attempt = partial(self._requester.run, errand, call.bill, call.stop)
                    if failure := self._outages.insist(call, attempt):
                        raise self._outages.ending(failure)

    def _finish(self, call: Call, job: _Job) -> None:
        """Attempt the job until it is answered, or is split or given up on."""
        while True:
            if self._health.in_doubt:
                self._outages.require_service(call, lambda: self._health.in_doubt)
            if (failure := self._outages.in_turn(call, partial(self._attempt, call, job))) is None:
                return
            if not (failure.may_pass and self._worth_repeating(call, job, failure)):
                break
            # The long waits of an outage are left to `Outages`.
            self._outages.pause(call, min(max(job.failures, job.in_silence), 2), failure)
        if len(job.positions) == 1 or not self._may_repeat(job, failure):
            self._give_up(call, job, failure)
        else:
            self._split(call, job, failure)

    def _split(self, call: Call, job: _Job, failure: Failure) -> None:
        """One image may be failing the batch. Sending each alone finds it with fewer images than halving."""
        positions, half = job.positions, (len(job.positions) + 1) // 2
        if failure.kind is Kind.MEMORY:
            self._max_batch = min(self._max_batch, half)
        elif failure.may_pass:
            self._outages.pause(call, 1, failure)
        waiting, parts = list(positions), []
        while waiting and not call.stop.is_set():
            size = self._max_batch if failure.kind is Kind.MEMORY else 1
            parts.append(replace(job, positions=waiting[:size], turned_away=0, in_silence=0))
            self._finish(call, parts[-1])
            del waiting[:size]
        throttled_whole = failure.kind is Kind.THROTTLED and parts and not parts[0].turned_away
        suspect = failure.kind in (Kind.FAILED, Kind.GARBLED) or throttled_whole
        if suspect and call.rejected.keys().isdisjoint(positions):
            # No image was at fault, so the batch was more than the service takes.
            self._max_batch = min(self._max_batch, half)

    def _worth_repeating(self, call: Call, job: _Job, failure: Failure) -> bool:
        backoff, alone = retry.BACKOFF, len(job.positions) == 1
        if failure.turned_away:
            silent_for_long = job.in_silence >= (backoff.attempts if alone else _STALLED)
            return job.turned_away < 3 * backoff.attempts and not silent_for_long
        if job.positions[0] in call.failed_before or (self._free and failure.kind is Kind.GARBLED):
            return False
        attempts = self._health.patience if alone else backoff.attempts_to_split
        return job.failures < attempts and self._may_repeat(job, failure)

    def _may_repeat(self, job: _Job, failure: Failure) -> bool:
        return self._free or failure.turned_away or self._health.take_repeats(len(job.positions))

    def _give_up(self, call: Call, job: _Job, failure: Failure) -> None:
        attempts, reason = job.failures + job.turned_away, failure.message
        if failure.may_pass and attempts > 1:
            reason = f"{failure.reason} (after {attempts} attempts)."
        call.misfits |= failure.error is Misfit
        for position in job.positions:
            call.rejected[position], call.failed_at[position] = reason, job.first_failed_at

    def _attempt(self, call: Call, job: _Job) -> Failure | None:
        """Send the job once, leaving in it the images that failed, except those that were refused."""
        positions, first, last = job.positions, job.positions[0], job.positions[-1]
        images = call.images[first : last + 1] if last - first < len(positions) else call.images[positions]
        outcome = self._requester.send(images, call.bill, call.stop)
        if outcome.answered:
            call.deliver([positions[place] for place in outcome.answered], outcome.replies, outcome.version)
            self._outages.known_good = images[outcome.answered[-1]][None].clone()
        failed = {positions[place]: failure for place, failure in outcome.failed.items()}
        call.rejected |= {p: failure.message for p, failure in failed.items() if failure.kind is Kind.REFUSED}
        job.positions = [p for p, failure in failed.items() if failure.kind is not Kind.REFUSED]
        failure = max((failed[p] for p in job.positions), key=lambda f: f.retry_after or 0, default=None)
        if job.first_failed_at == math.inf:
            unlucky = failure is not None and failure.may_pass and not failure.turned_away
            self._health.note_first_attempt(len(positions), unlucky=unlucky)
        if failure is not None:
            self._count(job, failure)
        return failure

    def _count(self, job: _Job, failure: Failure) -> None:
        health = self._health
        if failure.turned_away:
            job.turned_away += 1
            job.in_silence = 1 if health.answered_at > job.last_failed_at else job.in_silence + 1
            health.stalled |= job.in_silence >= _STALLED and len(job.positions) == 1
        else:
            job.failures += 1
            health.stalled = False
        unreachable = not health.reached and job.turned_away >= retry.BACKOFF.attempts_to_connect
        if failure.kind is Kind.FATAL or unreachable:
            raise self._outages.ending(failure)
        job.last_failed_at = time.monotonic()
        job.first_failed_at = min(job.first_failed_at, job.last_failed_at)

    def _blame_images(self, call: Call) -> None:
        """An image is only to blame if the service answered another after it had failed."""
        latest = max(call.failed_at.values())
        with self._requester.slots.held(call.stop):
            try:
                self._outages.require_service(call, lambda: self._health.answer_began < latest)
            except CapReached:
                return  # The images keep their errors, which is all that can be said.
