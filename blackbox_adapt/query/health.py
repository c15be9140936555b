"""What the requests so far say about a service: whether it is up, and how often it fails anyway."""

from __future__ import annotations

import math
import threading
import time

from . import retry
from .failures import Failure, Kind

#: Images that a provider may refuse before it has answered any.
_OPENING_REFUSALS = 5
#: Repeats that are allowed from the start, and the most that a healthy spell saves up.
_FIRST_REPEATS, _MOST_REPEATS = 32, 2000


class Health:
    def __init__(self, max_batch: int) -> None:
        self._lock = threading.Lock()
        self.answers = 0
        #: Whether anything, an error included, has ever come back.
        self.reached = False
        #: When the newest request that was answered began, and when the last answer came.
        self.answer_began = self.answered_at = -math.inf
        self.slowest = 0.0
        self.last_failure: Failure | None = None
        self.failures_in_a_row = self._refusals = 0
        #: Whether requests keep being turned away, and none gets through.
        self.stalled = False
        self._firsts = self._failed_firsts = 0
        # Enough to find one bad image in the first batch.
        self._repeats = _FIRST_REPEATS + 6 * max_batch

    def note_answer(self, began: float) -> None:
        with self._lock:
            self.answers += 1
            self.reached, self.stalled, self.failures_in_a_row, self.last_failure = True, False, 0, None
            self.answer_began, self.answered_at = max(self.answer_began, began), time.monotonic()
            self.slowest = max(self.slowest, self.answered_at - began)

    def note_failure(self, failure: Failure, images: int) -> None:
        """For a request of which no image was answered."""
        with self._lock:
            self.last_failure = failure
            self.reached |= failure.kind is not Kind.UNREACHABLE
            if failure.kind is Kind.REFUSED:
                self._refusals += images
            elif not failure.turned_away and failure.kind is not Kind.MEMORY:
                self.failures_in_a_row += 1

    def note_first_attempt(self, images: int, *, unlucky: bool) -> None:
        with self._lock:
            self._firsts += 1
            self._failed_firsts += unlucky
            self._repeats = max(self._repeats, min(self._repeats + images, _MOST_REPEATS))

    def take_repeats(self, images: int, *, always: bool = False) -> bool:
        """Each new image earns one repeat, so that failures at most double a bill that has no cap."""
        with self._lock:
            if allowed := always or self._repeats >= images:
                self._repeats -= images
            return allowed

    @property
    def in_doubt(self) -> bool:
        """Whether to make sure that the service answers at all before sending it more."""
        if not self.answers:
            return self.failures_in_a_row >= 3 or self._refusals >= _OPENING_REFUSALS
        return self.failures_in_a_row >= self._unlikely_run(1e-3, least=3)

    @property
    def patience(self) -> int:
        """The attempts after which an image that fails while others are answered is itself the cause."""
        return self._unlikely_run(1e-6, least=5)

    def _unlikely_run(self, chance: float, least: int) -> int:
        """How many failures in a row have less than `chance` of being bad luck."""
        share = (self._failed_firsts + 1) / (self._firsts + 5)
        return min(max(least, math.ceil(math.log(chance) / math.log(share))), retry.BACKOFF.attempts)
