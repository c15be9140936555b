"""What runs share, what keeps two models apart, and `bbadapt cache`."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import diskcache
import numpy as np
import pytest
import torch
from click.testing import CliRunner

from blackbox_adapt.cli import main
from blackbox_adapt.provider import Reply
from blackbox_adapt.query.drift import agree, drifted
from blackbox_adapt.query.layer import DRIFT_CHECKS, ModelChanged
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
        assert layer.meter.sent("learn") == len(noisy.received) == DRIFT_CHECKS


def test_the_check_never_takes_room_that_the_call_needs():
    old().ask(range(10))
    (service := old()).ask(range(12), budget=1 + DRIFT_CHECKS)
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


def test_versions_replace_the_check_and_a_change_is_noticed():
    old("1").ask(range(5))
    with (service := old("1")).layer() as layer:
        layer.ask(images(range(5)))
        assert (layer.version, service.requests) == ("1", [])
        service.answer = old("2").answer
        with pytest.raises(ModelChanged, match=r"'1'.*'2'.*--fresh"):
            layer.ask(images([5]))
    assert uncached(service, [5]) == 1
    with pytest.raises(ModelChanged):
        service.ask([6])


@pytest.mark.parametrize(
    ("one", "other", "kind", "same"),
    [
        (np.array([25.1, 20.0]), np.array([25.25, 19.9]), "logits", True),
        (np.array([25.1, 20.0]), np.array([24.0, 21.0]), "logits", False),
        ({"a": 0.02}, {"a": 0.03}, "confidences", True),
        ({"a": 1.234e-4}, {"a": 4.321e-4}, "confidences", False),
        ({"a": 0.91, "b": 0.041}, {"a": 0.91, "c": 0.042}, "probabilities", True),
        ({"a": 0.51, "b": 0.45}, {"a": 0.51, "c": 0.04}, "probabilities", False),
        ({"a": 1.0}, {"b": 1.0}, "confidences", False),
        ({}, {}, "confidences", True),
        ({}, {"a": 0.9}, "confidences", False),
    ],
)
def test_noise_and_rounding_are_not_drift(one, other, kind, same):
    assert agree(one, other, kind) == agree(other, one, kind) == same


def test_one_bare_label_may_flip():
    same, flipped = ({"a": 1.0}, {"a": 1.0}), ({"a": 1.0}, {"b": 1.0})
    assert not drifted([same, same, flipped], "confidences")
    assert drifted([same, flipped, flipped], "confidences")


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


def test_a_damaged_database_is_named_and_can_be_cleared():
    store_dir().mkdir(parents=True)
    (store_dir() / "cache.db").write_bytes(b"not a database" * 100)
    with pytest.raises(StoreError, match="cache clear"):
        Service().ask([1])
    assert CliRunner().invoke(main, ["cache", "clear", "--yes"]).exit_code == 0
    Service().ask([1])


def test_the_command_needs_neither_torch_nor_numpy():
    code = "import sys, blackbox_adapt.cli.cache; sys.exit(bool({'torch', 'numpy'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
