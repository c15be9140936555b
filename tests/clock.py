"""A simulated clock for the query layer, so that no test depends on how fast the machine is."""

import random
import threading

import pytest
from pyrate_limiter import SQLiteBucket

from blackbox_adapt.query import health, outages, pace, request, retry, sender, throttle
from blackbox_adapt.query.call import Call
from tests.servers import unruly


class Clock:
    """It moves when something waits. A run can be repeated exactly if one thread at a time uses it."""

    def __init__(self):
        self.now = 0.0

    def monotonic(self):
        # The layer orders events by their times, so no two readings are equal.
        self.now += 1e-9
        return self.now

    def event(self):
        """A stop event whose waits move the clock and return at once."""
        stop = threading.Event()

        def wait(seconds):
            self.now += seconds
            return stop.is_set()

        stop.wait = wait
        return stop


def simulate_time(monkeypatch):
    """Put retries, throttling, the rate limit and `UnrulyServer` on a new clock, and return it."""
    clock, set_up = Clock(), Call.__post_init__

    def set_up_on_the_clock(call):
        set_up(call)
        call.stop = clock.event()

    for module in (health, outages, pace, request, sender, throttle, unruly):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(SQLiteBucket, "now", lambda _: round(1000 * clock.now))
    monkeypatch.setattr(Call, "__post_init__", set_up_on_the_clock)
    monkeypatch.setattr(retry, "_JITTER", random.Random(0))
    return clock


@pytest.fixture
def clock(monkeypatch):
    return simulate_time(monkeypatch)
