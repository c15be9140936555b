"""How long to keep trying."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass

# Its own generator, so that retries never disturb a seeded program.
_JITTER = random.Random()


@dataclass(frozen=True)
class Backoff:
    """Waits double from `first` to `longest` seconds. The defaults add up to more than a minute."""

    first: float = 1.0
    longest: float = 30.0
    #: Attempts at a service that has stopped answering, and the most at one image; at a service that has
    #: never been reached; at one that answers, but not with scores; and at a batch before it is split.
    attempts: int = 10
    attempts_to_connect: int = 3
    attempts_to_read: int = 3
    attempts_to_split: int = 2
    #: Requests that time out are slow to fail, so an outage also ends the run after this many seconds.
    longest_outage: float = 300.0
    #: A service that asks for a longer wait ends the run, which can be resumed.
    longest_retry_after: float = 900.0
    #: A wait of this many seconds is announced.
    announced: float = 5.0

    def delay(self, failures: int, retry_after: float | None) -> float:
        step = min(self.longest, self.first * 2 ** min(failures - 1, 32))
        asked = retry_after if retry_after is not None and math.isfinite(retry_after) else 0.0
        # Jitter goes on top of the service's wish, or every thread would come back at once.
        return max(asked, step / 2) + _JITTER.uniform(0, step / 2)


#: Read at every retry, so that a test can replace it.
BACKOFF = Backoff()
