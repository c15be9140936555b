"""What runs share, what keeps two models apart, and `bbadapt cache`."""

import json
import sqlite3
import subprocess
import sys
import tracemalloc
from contextlib import closing

import diskcache
import pytest
import torch
from click.testing import CliRunner

from blackbox_adapt.cli import main
from blackbox_adapt.provider import Reply
from blackbox_adapt.query.guard import WITNESSES
from blackbox_adapt.query.layer import ModelChanged
from blackbox_adapt.query.store import StoreError, store_dir
from tests.query.test_layer import Service, images, vectors


def old(version=None):
    return Service(lambda numbers: Reply(vectors(numbers), version), host="h")


def new(version=None):
    return Service(lambda numbers: Reply(vectors(numbers).flip(1), version), host="h")


def uncached(service, numbers, **settings):
    with service.layer(**settings) as layer:
        return layer.uncached(images(numbers))


def test_replies_are_shared_by_identity_or_else_by_scope():
    Service(name="a").ask([1], scope="run")
    assert [uncached(Service(name=name), [1]) for name in "ab"] == [0, 1]
    Service(name=None).ask([1])
    Service(name=None).ask([1], scope="run")
    assert [uncached(Service(name=None), [1], scope=scope) for scope in ("run", "other", None)] == [0, 1, 1]


def test_a_few_replies_are_checked_once_and_the_stored_ones_are_used():
    old().ask(range(10))
    noisy = Service(lambda numbers: vectors(numbers) * 0.99, host="h")
    with noisy.layer() as layer:
        for _ in range(2):
            assert torch.equal(layer.ask(images(range(10))), vectors(range(10)))
        assert layer.meter.sent("learn") == len(noisy.received) == WITNESSES


def test_the_check_never_takes_room_that_the_call_needs():
    old().ask(range(10))
    (service := old()).ask(range(12), budget=1 + WITNESSES)
    assert service.received == [10, 11]


def test_drift_is_remembered_until_a_fresh_run():
    old().ask(range(10))
    new().ask(range(10, 20))
    with pytest.raises(ModelChanged, match="--fresh"):
        new().ask(range(20))
    with new().layer() as layer:
        layer.ask(images(range(10, 20)))
        with pytest.raises(ModelChanged, match="--fresh"):
            layer.ask(images(range(10)))
    new().ask(range(10, 15), fresh=True)
    assert (uncached(new(), range(10)), uncached(new(), range(10, 20))) == (10, 0)
    assert torch.equal(new().ask(range(20)), vectors(range(20)).flip(1))


@pytest.mark.parametrize(
    ("before", "after", "asked", "kept"),
    [
        (old(), old(), range(5), True),
        (old(), old(), range(20, 25), False),
        (old(), new(), range(5), False),
        (old("1"), old("1"), range(20, 25), True),
        (old("1"), old("2"), range(5), False),
        (old("1"), new("1"), range(5), False),
    ],
)
def test_a_fresh_run_keeps_the_replies_that_it_can_vouch_for(before, after, asked, kept):
    before.ask(range(10))
    after.ask(asked, fresh=True)
    assert after.received == list(asked)
    assert uncached(after, asked) == 0
    assert uncached(after, range(5, 10)) == (0 if kept else 5)


def test_a_change_of_version_is_noticed():
    old("1").ask(range(5))
    with (service := old("1")).layer() as layer:
        layer.ask(images(range(5)))
        assert layer.version == "1"
        service.answer = old("2").answer
        with pytest.raises(ModelChanged, match=r"'1'.*'2'.*--fresh"):
            layer.ask(images([5]))
    assert uncached(service, [5]) == 1
    with pytest.raises(ModelChanged):
        service.ask([6])


def test_an_unchanged_version_does_not_vouch_for_the_model():
    old("AllTraffic").ask(range(5))
    with pytest.raises(ModelChanged):
        new("AllTraffic").ask(range(5))


@pytest.mark.parametrize("odd", [0, 1])
def test_one_odd_stored_reply_blocks_nothing_and_is_replaced(odd):
    Service(lambda numbers: vectors(numbers).flip(1), host="h").ask([odd])
    old().ask([1 - odd, 2])
    assert torch.equal(old().ask(range(3)), vectors(range(3)))


def test_a_fresh_run_that_is_cut_short_goes_on_where_it_stopped():
    old().ask(range(10))
    with pytest.raises(KeyboardInterrupt), old().layer(fresh=True) as layer:
        layer.ask(images(range(6)))
        raise KeyboardInterrupt
    assert (uncached(old(), range(10), fresh=True), uncached(old(), range(10), fresh=True)) == (4, 10)


@pytest.mark.parametrize("content", [b"", b"\xff\x00 garbage" * 99, b'{"serial": "x"}', b"[]"])
def test_damaged_records_and_rates_repair_themselves_and_lose_no_reply(private_cache, content):
    old().ask(range(20), rate=1000)
    damaged = [*store_dir().glob("models/*.json"), *private_cache.glob("rates/*.sqlite")]
    assert len(damaged) == 2
    for path in damaged:
        path.write_bytes(content)
    assert torch.equal((service := old()).ask(range(20), rate=1000), vectors(range(20)))
    assert len(service.received) == WITNESSES


def test_the_mask_of_cached_images_sends_nothing():
    (service := old()).ask([1, 3])
    with service.layer() as layer:
        assert layer.cached(images([0, 1, 3, 1])).tolist() == [False, True, True, True]
    assert service.received == [1, 3]


def test_replies_without_an_identity_are_kept_outside_the_heap():
    service = Service(lambda numbers: torch.rand(len(numbers), 10_000), name=None)
    with service.layer() as layer:
        first = layer.ask(images([0]))
        tracemalloc.start()
        for start in range(0, 250, 10):
            layer.ask(images(range(start, start + 10)))
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert torch.equal(layer.ask(images([0])), first)
    assert held < 250 * first.nbytes / 10


@pytest.mark.parametrize("change", [f"mode = {diskcache.core.MODE_PICKLE}", "value = x'00'"])
def test_pickled_and_damaged_rows_are_misses(change):
    Service().ask([1])
    with closing(sqlite3.connect(store_dir() / "cache.db")) as database, database:
        database.execute(f"UPDATE Cache SET {change}")
    assert torch.equal((service := Service()).ask([1]), vectors([1]))
    assert service.received == [1]


def test_clear_asks_first_and_keeps_trusted_hosts(private_cache):
    def replies():
        return json.loads(CliRunner().invoke(main, ["cache", "info", "--json"]).stdout)["replies"]

    Service().ask(range(3))
    for name in ("trusted", "derived"):
        (private_cache / name).mkdir()
    refused = CliRunner().invoke(main, ["cache", "clear"])
    assert (refused.exit_code, replies()) == (1, 3)
    assert "--yes" in refused.output
    assert CliRunner().invoke(main, ["cache", "clear", "--yes"]).exit_code == replies() == 0
    assert (private_cache / "trusted").exists()
    assert not (private_cache / "derived").exists()


@pytest.mark.parametrize(
    ("damage", "least_saved"),
    [
        (lambda content: b"not a database" * 100, 0),
        (lambda content: content[: len(content) * 3 // 4], 100),
        (lambda content: content[: 40 * 4096] + bytes(4096) + content[41 * 4096 :], 190),
    ],
    ids=["overwritten", "cut short", "one page lost"],
)
def test_a_damaged_database_is_repaired_with_the_replies_that_can_be_read(damage, least_saved):
    def service():
        return Service(lambda numbers: vectors(numbers).repeat(1, 200))

    service().ask(range(200))
    assert "sound" in CliRunner().invoke(main, ["cache", "repair"]).output
    path = store_dir() / "cache.db"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(StoreError, match="cache repair"):
        service().ask(range(200))
    assert CliRunner().invoke(main, ["cache", "repair"]).exit_code == 0
    assert torch.equal((again := service()).ask(range(200)), vectors(range(200)).repeat(1, 200))
    assert len(again.received) <= 200 - least_saved


def test_the_command_needs_neither_torch_nor_numpy():
    code = "import sys, blackbox_adapt.cli.cache; sys.exit(bool({'torch', 'numpy'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
