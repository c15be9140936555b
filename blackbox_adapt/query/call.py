"""A set of images on its way to a provider, and the threads that carry it."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field

from torch import Tensor

from . import retry
from .health import Health
from .replies import Batch
from .request import Bill
from .workers import Workers

log = logging.getLogger("blackbox_adapt")
#: After Ctrl-C, replies are awaited for twice as long as the slowest took so far, within these seconds.
_SHORTEST_GRACE, _LONGEST_GRACE = 3, 30


@dataclass
class Call:
    """The images to send, by their positions in `images`, and what became of them."""

    images: Tensor
    positions: Sequence[int]
    bill: Bill
    #: Takes the positions, replies and version of one request, in the thread that made it.
    deliver: Callable[[Sequence[int], Batch, str | None], None]
    #: Images that the provider ought to answer. They tell a bad image from a broken service.
    controls: Callable[[], Sequence[Tensor]]
    #: Positions that go in a request of their own, and those of them that get a single attempt.
    alone: Collection[int] = ()
    failed_before: Collection[int] = ()
    rejected: dict[int, str] = field(default_factory=dict)
    #: When the images that were given up on first failed.
    failed_at: dict[int, float] = field(default_factory=dict)
    #: Whether any was given up on for a reply of the wrong form.
    misfits: bool = False
    stop: threading.Event = field(default_factory=threading.Event)
    error: BaseException | None = None
    #: The end of the last wait that the user was told about.
    announced_until: float = 0.0

    def __post_init__(self) -> None:
        self._together = deque(p for p in self.positions if p not in self.alone)
        self._apart = deque(p for p in self.positions if p in self.alone)
        self._lock = threading.Lock()

    def requests(self, batch_size: int) -> int:
        return -(-len(self._together) // batch_size) + len(self._apart)

    def take(self, batch_size: int) -> list[int]:
        """The next request's positions; none if all are taken. Known failures take turns with the rest."""
        with self._lock:
            if self._apart and (not self._together or self._apart[0] < self._together[0]):
                return [self._apart.popleft()]
            return [self._together.popleft() for _ in range(min(batch_size, len(self._together)))]

    def run(self, task: Callable[[], None], copies: int, workers: Workers | None, health: Health) -> None:
        """Run `task` that many times at once. The first error stops the call, and is raised."""

        def guarded() -> None:
            try:
                task()
            except BaseException as error:
                with self._lock:
                    self.error = self.error or error
                self.stop.set()

        if workers is None:
            guarded()
        else:
            running: list[Future[None]] = [Future() for _ in range(copies)]
            try:
                for future in running:
                    workers.submit(guarded, future)
                _wait_aloud(running, health)
            except BaseException:
                self.stop.set()
                _wait_briefly([future for future in running if not future.cancel()], health)
                raise
        if self.error:
            raise self.error


def _wait_aloud(running: list[Future[None]], health: Health) -> None:
    began, said_at = time.monotonic(), 0.0
    interval = 2 * retry.BACKOFF.announced
    while wait(running, interval / 10).not_done:
        now = time.monotonic()
        silence = now - max(began, health.answered_at)
        if silence >= max(interval, 1.5 * health.slowest) and now - said_at >= 3 * interval:
            said_at, failure = now, health.last_failure
            cause = f" The last failure: {failure.reason}." if failure else ""
            log.warning("The provider has answered nothing for %.0f s; still waiting.%s", silence, cause)


def _wait_briefly(running: list[Future[None]], health: Health) -> None:
    """Replies on their way are paid for. A second Ctrl-C gives them up."""
    if left := wait(running, 0.5).not_done:
        grace = min(max(_SHORTEST_GRACE, 2 * health.slowest), _LONGEST_GRACE)
        log.warning("Waiting up to %.0f s for replies on their way. Press Ctrl-C again to leave now.", grace)
        wait(left, grace)
