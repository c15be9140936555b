"""Waiting for a service that has stopped answering, and ending the run if it does not come back."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count

from torch import Tensor

from ..errors import Outage
from . import retry
from .call import Call, log
from .drift import ModelChanged
from .failures import Failure, Kind
from .form import Misfit
from .request import Requester

#: Makes one request, and returns why it failed.
Attempt = Callable[[], Failure | None]


class Outages:
    """One thread at a time tries the service, and the others wait, so an outage costs a few images."""

    def __init__(self, requester: Requester, patience: float) -> None:
        self._requester, self._health = requester, requester.health
        self._turn = threading.Lock()
        self._patience, self._failing_since = patience, -math.inf
        #: The image that was answered last, which makes the best control.
        self.known_good: Tensor | None = None

    def require_service(self, call: Call, in_doubt: Callable[[], bool]) -> None:
        """Return once a control image is answered, or the doubt is gone. Otherwise end the run."""

        def attempt(image: Tensor) -> Failure | None:
            if not in_doubt():
                return None
            failure = self._requester.send(image, call.bill, call.stop).failed.get(0)
            self._health.take_repeats(int(not (failure and failure.turned_away)), always=True)
            return failure

        with self._turn:
            # That failure is about one of the user's images, so it says more than a control's.
            earlier, failure = self._health.last_failure, None
            for image in self._controls(call):
                if (failure := self.insist(call, partial(attempt, image))) is None or failure.may_pass:
                    break
            if failure:
                call.stop.set()
                raise self.ending(earlier if earlier and earlier.kind is failure.kind else failure)

    def in_turn(self, call: Call, attempt: Attempt) -> Failure | None:
        """`attempt`, repeated while everything is turned away. That costs nothing, so it needs no control."""
        if self._health.stalled:
            with self._turn:
                if self._health.stalled and not call.stop.is_set():
                    failure = self.insist(call, attempt)
                    if failure and failure.turned_away and self._fails_too(self._controls(call)[0], call):
                        call.stop.set()
                        raise self.ending(failure)
                    return failure
        return attempt()

    def insist(self, call: Call, attempt: Attempt) -> Failure | None:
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
            if self._failing_since <= self._health.answered_at:
                self._failing_since = time.monotonic()
            elif time.monotonic() - self._failing_since > self._patience:
                break
            self.pause(call, attempts, failure)
        return failure

    def pause(self, call: Call, failures: int, failure: Failure) -> None:
        """Wait before another attempt, and say so if the wait is long."""
        backoff = retry.BACKOFF
        if (failure.retry_after or 0) > min(backoff.longest_retry_after, self._patience):
            raise Outage(
                f"The provider asks for a wait of {failure.retry_after:,.0f} s ({failure.reason}). "
                "Run the same command again after that."
            )
        seconds, now = backoff.delay(failures, failure.retry_after), time.monotonic()
        if seconds >= backoff.announced and now > call.announced_until:
            call.announced_until = now + seconds - backoff.first
            log.warning("Waiting %.0f s before trying again. %s.", seconds, failure.reason)
        call.stop.wait(seconds)

    def ending(self, failure: Failure) -> Exception:
        """The error with which `failure` ends the run."""
        if failure.error is Misfit:
            return ModelChanged(failure.reason[0].lower() + failure.reason[1:])
        if failure.kind is Kind.UNREACHABLE and not self._health.reached:
            return Outage(f"The provider cannot be reached: {failure.reason}. Check its address.")
        if failure.may_pass and failure.kind is not Kind.GARBLED:
            return Outage(
                f"The provider still fails after many attempts: {failure.reason}. "
                "The replies so far are saved, so run the same command again when the provider is back."
            )
        return failure.error(failure.message)

    def _controls(self, call: Call) -> Sequence[Tensor]:
        return call.controls() if self.known_good is None else [self.known_good]

    def _fails_too(self, image: Tensor, call: Call) -> bool:
        return bool(self._requester.send(image, call.bill, call.stop).failed)
