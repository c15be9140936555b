"""How long to keep trying."""

from __future__ import annotations

import math
import random
import re
from dataclasses import dataclass

from ..errors import TransientError

# Its own generator, so that retries never disturb a seeded program.
_JITTER = random.Random()
_NO_CONNECTION = re.compile(r"connect|resolve|unreachable", re.IGNORECASE)


@dataclass(frozen=True)
class Backoff:
    """Waits double from `first` to `longest` seconds. The defaults add up to more than a minute."""

    first: float = 1.0
    longest: float = 30.0
    #: Attempts at one image; at a service that has never been reached; and at a batch before it is split.
    attempts: int = 10
    attempts_to_connect: int = 3
    attempts_to_split: int = 3
    #: A service that asks for a longer wait ends the run, which can be resumed.
    longest_retry_after: float = 900.0

    def delay(self, failures: int, retry_after: float | None) -> float:
        step = min(self.longest, self.first * 2 ** min(failures - 1, 32))
        asked = retry_after if retry_after is not None and math.isfinite(retry_after) else 0.0
        # Jitter goes on top of the service's wish, or every thread would come back at once.
        return max(asked, step / 2) + _JITTER.uniform(0, step / 2)


#: Read at every retry, so that a test can replace it.
BACKOFF = Backoff()


def failed_to_connect(error: TransientError) -> bool:
    """Whether the network failed, as opposed to a service answering that it is busy or broken."""
    if error.retry_after is not None:
        return False
    return isinstance(error.__cause__ or error.__context__, OSError) or bool(
        _NO_CONNECTION.search(str(error))
    )
