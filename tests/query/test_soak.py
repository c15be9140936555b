"""The soak of `benchmarks.soak`, small and with short waits."""

import signal
import sys

import pytest

from benchmarks.soak import HEALTHY, SWAPPED, Scenario, Trial, soak
from blackbox_adapt.query import guard
from blackbox_adapt.query.layer import DRIFT_CHECKS
from tests.servers.unruly import ODD_REPLIES


def outage_of_six_requests(trial):
    server, answer, last = trial.server, trial.server.answer, trial.server.requests + 6
    server.answer = lambda request: ODD_REPLIES["cold"] if server.requests <= last else answer(request)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_kills_and_faults_cost_no_label_and_little_money(tmp_path, monkeypatch):
    # With one request at a time and no timer, the seed alone decides which request meets which fault.
    monkeypatch.setattr(Trial, "outage", outage_of_six_requests)
    in_flight, voided = 1, guard._LARGE + 64
    scenario = Scenario(300, shots=8, kills=2, bad=2, limit=None, slowness=0.01, options=("concurrency=1",))
    healthy, unruly = soak(scenario, tmp_path, [HEALTHY, SWAPPED])
    assert unruly.exits.count(-signal.SIGKILL) == scenario.kills
    assert unruly.wrong <= healthy.wrong
    assert unruly.answered == unruly.good
    # Each run checks the model and may lose what is in flight. The swap voids the batch that it fell in,
    # and the replies before that batch that were too few to call for a check.
    assert unruly.scored <= healthy.scored + len(unruly.exits) * (DRIFT_CHECKS + in_flight) + voided
