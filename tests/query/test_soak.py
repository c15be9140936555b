"""The soak of `benchmarks.soak`, small and with short waits."""

import signal
import sys

import pytest

from benchmarks.soak import HEALTHY, SWAPPED, Scenario, soak
from blackbox_adapt.query.layer import DRIFT_CHECKS


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_kills_and_faults_cost_no_label_and_little_money(tmp_path):
    in_flight, batch = 4, 64
    scenario = Scenario(300, shots=8, kills=2, bad=2, limit=None, slowness=0.01, options=("concurrency=4",))
    healthy, unruly = soak(scenario, tmp_path, [HEALTHY, SWAPPED])
    assert unruly.exits.count(-signal.SIGKILL) == scenario.kills
    assert unruly.wrong <= healthy.wrong
    assert unruly.answered == unruly.good
    # Each run checks the model and may lose what is in flight, and the swap voids the batch that it fell in.
    assert unruly.scored <= healthy.scored + len(unruly.exits) * (DRIFT_CHECKS + in_flight) + batch
