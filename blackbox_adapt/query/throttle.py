"""Starting gently, and finding the rate that a service accepts from the requests that it turns away."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

#: The limit is set when a few of the latest requests were throttled. A busy service throttles some whatever
#: the rate, and slowing down for those would end in a standstill. So if it does not help, it takes many.
_FEW, _MANY, _LATEST = 2, 6, 10
#: The seconds over which the accepted rate is measured, and for which a limit then holds.
_MEASURED_SECONDS, _CALM_SECONDS = 10, 30
#: After that, each answer raises the limit, in case the service has room again.
_GROWTH = 1.05
_TRIM = 0.9
#: The pause before a new limit starts, unless the service names one. A burst uses up the service's second,
#: and each request that it turned away in the rest of that second would trim a limit that is already right.
_PAUSE_SECONDS = 1
_POLL_SECONDS = 0.25


class Slots:
    """Bounds the requests in flight. If `gentle`, it allows one at first, and one more for each answer."""

    def __init__(self, most: int, *, gentle: bool) -> None:
        self._most, self._open, self._taken = most, 1 if gentle else most, 0
        self._opened_at, self._failed = math.inf, False
        self._changed = threading.Condition()

    @contextmanager
    def held(self, stop: threading.Event) -> Iterator[None]:
        """Enter when there is room, or when `stop` is set."""
        with self._changed:
            while self._taken >= self._open and not stop.is_set():
                self._changed.wait(_POLL_SECONDS)
                # A slow service must not take many of its replies to get going.
                if not self._failed and time.monotonic() - self._opened_at > 1:
                    self._widen()
            self._taken += 1
            self._opened_at = min(self._opened_at, time.monotonic())
        try:
            yield
        finally:
            with self._changed:
                self._taken -= 1
                self._changed.notify()

    def note(self, *, answered: bool) -> None:
        if self._open < self._most:
            with self._changed:
                self._failed = not answered
                if answered:
                    self._widen()

    def _widen(self) -> None:
        self._open, self._opened_at = min(self._open + 1, self._most), time.monotonic()
        self._changed.notify()


class Throttle:
    """Spaces out the requests of all threads, once the service has shown that they come too fast."""

    def __init__(self) -> None:
        #: Images a second.
        self.limit = math.inf
        self._enough, self._lowered_at = _FEW, -math.inf
        self._lowest, self._set_at, self._next = 0.0, -math.inf, -math.inf
        #: When recent images left; those that were turned away are entered again as negative counts.
        self._accepted: deque[tuple[float, int]] = deque()
        self._latest: deque[bool] = deque(maxlen=_LATEST)
        self._lock = threading.Lock()

    def wait(self, stop: threading.Event) -> None:
        """Return when the next request may leave, or when `stop` is set."""
        while not stop.is_set():
            with self._lock:
                if (delay := self._next - time.monotonic()) <= 0:
                    # Held for a moment, until `leaving` knows the request's size.
                    self._next = time.monotonic() + 1 / self.limit
                    return
            stop.wait(delay)

    def leaving(self, images: int) -> float:
        """Count a request that leaves now, and return the time."""
        with self._lock:
            now = time.monotonic()
            self._next = max(self._next, now + images / self.limit)
            self._accepted.append((now, images))
            while self._accepted[0][0] < now - _MEASURED_SECONDS:
                self._accepted.popleft()
            return now

    def note_answer(self) -> None:
        with self._lock:
            self._latest.append(False)
            if not self._holds(time.monotonic()):
                self.limit *= _GROWTH

    def note_throttled(self, left_at: float, images: int, retry_after: float | None) -> None:
        with self._lock:
            now = time.monotonic()
            self._accepted.append((left_at, -images))
            if left_at <= self._set_at:
                # It was still in flight when the limit was set, and so was counted as accepted.
                if 0 < (corrected := _TRIM * self._accepted_rate(self._set_at)) < self.limit:
                    self.limit, self._lowest = corrected, corrected / 2
                return
            self._latest.append(True)
            calm, throttled = self._holds(now), sum(self._latest)
            if throttled >= (_MANY if calm else self._enough):
                self._latest.clear()
                self._next = max(self._next, now + (retry_after or 0))
                # If nothing got through, the quota is spent or the service is down: waiting is the cure.
                if accepted := self._accepted_rate(now):
                    self.limit = _TRIM * min(accepted, self.limit)
                    if retry_after is None:
                        self._next = max(self._next, now + _PAUSE_SECONDS)
                    self._lowest, self._set_at, self._lowered_at = self.limit / 2, now, now
            elif calm and _TRIM * self.limit > self._lowest:
                self.limit, self._lowered_at = _TRIM * self.limit, now
            elif calm and self._enough == _FEW:
                self._enough, self.limit = _MANY, math.inf
                self._set_at = self._lowered_at = -math.inf

    def _holds(self, now: float) -> bool:
        """Whether the limit is still on trial. A low one needs longer to show that it has helped."""
        return now < self._lowered_at + max(_CALM_SECONDS, 2 * _LATEST / self.limit)

    def _accepted_rate(self, now: float) -> float:
        """Over the last second, or over a longer time if that gives more."""
        last_second = sum(images for at, images in self._accepted if at > now - 1)
        seconds = max(1, now - self._accepted[0][0])
        return max(0, last_second, sum(images for _, images in self._accepted) / seconds)
