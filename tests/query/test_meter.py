import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from blackbox_adapt.errors import AdapterError, CapReached, UsageError
from blackbox_adapt.query.meter import Meter, affordable


@pytest.mark.parametrize(
    ("max_cost", "price", "images"),
    [
        (0.3, 0.1, 3),
        (0.29, 0.1, 2),
        (4.35, 0.0015, 2900),
        (7e-5, 1e-5, 7),
        (0, 1, 0),
        (1, 0, None),
        (None, 1, None),
    ],
)
def test_money_is_exact(max_cost, price, images):
    assert affordable(max_cost, price) == Meter(price=price, max_cost=max_cost).room("score") == images


@pytest.mark.parametrize(("max_cost", "price"), [(1, None), (float("nan"), 1), (-1, 1)])
def test_a_cap_that_cannot_be_held_is_refused(max_cost, price):
    with pytest.raises(UsageError):
        Meter(price=price, max_cost=max_cost)


def test_the_budget_caps_learning_and_the_cost_caps_both():
    meter = Meter(price=0.1, budget=4, max_cost=0.7)
    meter.charge("learn", 3)
    assert (meter.room("learn"), meter.room("score")) == (1, 4)
    meter.charge("score", 4)
    with pytest.raises(CapReached, match="--max-cost"):
        meter.charge("learn", 1)
    assert (meter.sent("learn"), meter.cost) == (3, 0.7)


def test_a_resume_at_another_price_keeps_what_was_spent(tmp_path):
    path = tmp_path / "run" / "spent.json"
    unpriced = Meter(price=None, path=path)
    assert unpriced.cost is None
    assert not path.parent.exists()
    unpriced.charge("learn", 1)
    Meter(price=2, path=path).charge("learn", 3)
    assert Meter(price=1, max_cost=10, path=path).room("learn") == 3


def test_images_that_were_turned_away_are_counted_and_cost_nothing(tmp_path):
    meter = Meter(price=0.1, budget=4, max_cost=0.4, path=tmp_path / "spent.json")
    meter.refund(meter.charge("learn", 4), 3)
    other = Meter(price=0.1, budget=4, max_cost=0.4, path=tmp_path / "spent.json")
    assert (other.sent("learn"), other.turned_away("learn"), other.room("learn"), other.cost) == (
        4,
        3,
        3,
        0.1,
    )
    assert other.room("learn", keep=1) == 0


def test_threads_and_meters_that_share_a_file_share_the_cap(tmp_path):
    meters = [Meter(price=1, budget=100, path=tmp_path / "spent.json") for _ in range(2)]

    def charge(turn):
        with suppress(CapReached):
            meters[turn % 2].charge("learn", 1, durable=False)
            return 1
        return 0

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(charge, range(200))) == meters[0].sent("learn") == 100


@pytest.mark.parametrize(("text", "cause"), [("", "damaged"), (json.dumps({"format_version": 2}), "newer")])
def test_an_unreadable_record_is_not_taken_for_zero(tmp_path, text, cause):
    (path := tmp_path / "spent.json").write_text(text)
    with pytest.raises(AdapterError, match=cause):
        Meter(price=1, path=path)
