"""Getting images to a provider: batches and retries, and telling a bad image from a broken service."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

from torch import Tensor

from ..errors import CapReached, Outage
from . import retry
from .call import Call, log
from .drift import ModelChanged
from .failures import Failure, Kind
from .form import Misfit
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

    def __init__(self, requester: Requester) -> None:
        self._requester, self._health = requester, requester.health
        self._info = info = requester.provider.info
        self._free = not (info.remote or info.may_cost)
        self._max_batch = requester.pacer.max_batch if requester.pacer else max(1, info.max_batch)
        self._threads = max(1, info.max_concurrency)
        # Ctrl-C lands in the main thread, so a reply worth keeping is always awaited in another.
        self._workers = Workers(self._threads) if self._threads > 1 or not self._free else None
        self._probing, self._preparing = threading.Lock(), threading.Lock()
        #: Whether the provider's next errands are to distrust what it has stored.
        self.fresh_errands = False
        #: The image that was answered last.
        self.known_good: Tensor | None = None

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
        with self._preparing:
            while not call.stop.is_set() and (
                todo := self._requester.provider.errands(fresh=self.fresh_errands)
            ):
                self.fresh_errands = False
                for errand in todo:
                    if failure := self._insist(
                        call, partial(self._requester.run, errand, call.bill, call.stop)
                    ):
                        raise self._ending(failure)

    def _finish(self, call: Call, job: _Job) -> None:
        """Attempt the job until it is answered, or is split or given up on."""
        while True:
            if self._health.in_doubt:
                self._require_service(call, lambda: self._health.in_doubt)
            if (failure := self._attempt(call, job)) is None:
                return
            if not (failure.may_pass and self._worth_repeating(call, job, failure)):
                break
            # An outage is waited out by one thread, in `_require_service`, so these waits stay short.
            self._pause(call, min(max(job.failures, job.in_silence), 2), failure)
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
            self._pause(call, 1, failure)
        waiting = list(positions)
        while waiting and not call.stop.is_set():
            size = self._max_batch if failure.kind is Kind.MEMORY else 1
            part, waiting = waiting[:size], waiting[size:]
            self._finish(call, replace(job, positions=part, turned_away=0))
        if failure.kind in (Kind.FAILED, Kind.THROTTLED) and call.rejected.keys().isdisjoint(positions):
            # No image was at fault, so the batch was more than the service takes.
            self._max_batch = min(self._max_batch, half)

    def _worth_repeating(self, call: Call, job: _Job, failure: Failure) -> bool:
        backoff, alone = retry.BACKOFF, len(job.positions) == 1
        if failure.turned_away:
            splits = not alone and failure.kind is Kind.THROTTLED
            return job.turned_away < (backoff.attempts // 2 if splits else 3 * backoff.attempts)
        if job.positions[0] in call.failed_before or (self._free and failure.kind is Kind.GARBLED):
            return False
        attempts = self._health.patience if alone else backoff.attempts_to_split
        return job.failures < attempts and self._may_repeat(job, failure)

    def _may_repeat(self, job: _Job, failure: Failure) -> bool:
        return self._free or failure.turned_away or self._health.take_repeats(len(job.positions))

    def _give_up(self, call: Call, job: _Job, failure: Failure) -> None:
        attempts = job.failures + job.turned_away
        reason = (
            f"{failure.reason} (after {attempts} attempts)." if failure.may_pass and attempts > 1 else None
        )
        for position in job.positions:
            call.rejected[position], call.failed_at[position] = reason or failure.message, job.first_failed_at

    def _attempt(self, call: Call, job: _Job) -> Failure | None:
        """Send the job once, leaving in it the images that failed, except those that were refused."""
        positions, first, last = job.positions, job.positions[0], job.positions[-1]
        images = call.images[first : last + 1] if last - first < len(positions) else call.images[positions]
        outcome = self._requester.send(images, call.bill, call.stop)
        if outcome.answered:
            call.deliver([positions[place] for place in outcome.answered], outcome.replies, outcome.version)
            self.known_good = images[outcome.answered[-1]][None].clone()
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
        if failure.kind is Kind.FATAL or (
            not health.reached and health.failures_in_a_row >= retry.BACKOFF.attempts_to_connect
        ):
            raise self._ending(failure)
        if failure.turned_away:
            job.turned_away += 1
            job.in_silence = 1 if health.answered_at > job.last_failed_at else job.in_silence + 1
            if job.in_silence >= _STALLED:
                health.note_stall()
        else:
            job.failures += 1
        job.last_failed_at = time.monotonic()
        job.first_failed_at = min(job.first_failed_at, job.last_failed_at)

    def _blame_images(self, call: Call) -> None:
        """An image is only to blame if the service answered another after it had failed."""
        with self._requester.slots.held(call.stop):
            try:
                self._require_service(call, lambda: self._health.answer_began < max(call.failed_at.values()))
            except CapReached:
                return  # The images keep their errors, which is all that can be said.

    def _require_service(self, call: Call, in_doubt: Callable[[], bool]) -> None:
        """Return once a control image is answered, or end the run. Other threads wait here meanwhile."""

        def attempt(image: Tensor) -> Failure | None:
            if not in_doubt():
                return None
            failure = self._requester.send(image, call.bill, call.stop).failed.get(0)
            self._health.take_repeats(int(not (failure and failure.turned_away)), always=True)
            return failure

        with self._probing:
            # That failure is about one of the user's images, so it says more than a control's.
            earlier, failure = self._health.last_failure, None
            for image in [self.known_good] if self.known_good is not None else call.controls():
                if (failure := self._insist(call, partial(attempt, image))) is None or failure.may_pass:
                    break
            if failure:
                call.stop.set()
                raise self._ending(earlier if earlier and earlier.kind is failure.kind else failure)

    def _insist(self, call: Call, attempt: Callable[[], Failure | None]) -> Failure | None:
        """Repeat `attempt` through an outage, and return its last failure if that does not end."""
        backoff, began = retry.BACKOFF, time.monotonic()
        for attempts in count(1):
            if (failure := attempt()) is None or not failure.may_pass:
                return failure
            most = backoff.attempts if self._health.reached else backoff.attempts_to_connect
            if attempts >= (backoff.attempts_to_read if failure.kind is Kind.GARBLED else most):
                break
            if failure.retry_after is None and time.monotonic() - began > backoff.longest_outage:
                break
            self._pause(call, attempts, failure)
        return failure

    def _pause(self, call: Call, failures: int, failure: Failure) -> None:
        backoff = retry.BACKOFF
        if (failure.retry_after or 0) > backoff.longest_retry_after:
            raise Outage(
                f"The provider asks for a wait of {failure.retry_after:,.0f} s ({failure.reason}). "
                "Run the same command again after that."
            )
        seconds, now = backoff.delay(failures, failure.retry_after), time.monotonic()
        if seconds >= backoff.announced and now > call.announced_until:
            call.announced_until = now + seconds - backoff.first
            log.warning("Waiting %.0f s before trying again. %s.", seconds, failure.reason)
        call.stop.wait(seconds)

    def _ending(self, failure: Failure) -> Exception:
        if failure.error is Misfit:
            return ModelChanged(failure.reason[0].lower() + failure.reason[1:])
        if failure.kind is Kind.UNREACHABLE and not self._health.reached:
            return Outage(f"The provider cannot be reached: {failure.reason}. Check its address.")
        if failure.may_pass and failure.kind is not Kind.GARBLED:
            return Outage(
                f"The provider still fails after many attempts: {failure.reason}. "
                "Replies so far are kept; run the same command again when it is back."
            )
        return failure.error(failure.message)
