"""Kills, Ctrl-C, failing writes and a rate limit, across real processes."""

import gc
import multiprocessing
import os
import random
import signal
import sys
import threading
import time
from contextlib import closing
from itertools import pairwise

import pytest
import torch

from blackbox_adapt.query import call, pace
from blackbox_adapt.query.layer import DRIFT_CHECKS, QueryLayer
from blackbox_adapt.query.meter import Meter
from blackbox_adapt.query.pace import Pacer
from blackbox_adapt.query.store import StoreError
from tests.clock import clock, simulate_time  # noqa: F401
from tests.query.test_layer import Service, images, vectors

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
THREADS = 4


@pytest.fixture
def start(private_cache):
    """Runs a function in a process that is forked from a clean one with torch already imported."""
    context, processes = multiprocessing.get_context("forkserver"), []
    context.set_forkserver_preload([__name__])

    def start(function, *args):
        processes.append(context.Process(target=in_child, args=(private_cache, function, *args)))
        processes[-1].start()
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.join()


def in_child(cache, function, *args):
    os.environ["BBADAPT_CACHE_DIR"] = str(cache)
    function(*args)


def exit_code(process):
    process.join(60)
    return process.exitcode


def note(path, value):
    with path.open("a") as file:
        file.write(f"{value}\n")


def notes(path):
    return [float(line) for line in path.read_text().split()] if path.exists() else []


def paid_layer(folder, answer=vectors):
    def logged(numbers):
        note(folder / "received", numbers[0])
        return answer(numbers)

    service = Service(logged, price=1, max_batch=1, max_concurrency=THREADS)
    return QueryLayer(service.provider, Meter(price=1, path=folder / "spent.json"))


def die_after(folder, requests):
    def answer(numbers):
        if next(countdown, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
        return vectors(numbers)

    countdown = iter(range(requests))
    paid_layer(folder, answer).ask(images(range(250)))


def test_ten_kills_lose_only_requests_in_flight(start, tmp_path):
    rng, sent, stored = random.Random(0), 0, 0
    for _ in range(10):
        assert exit_code(start(die_after, tmp_path, requests := rng.randint(5, 20))) == -signal.SIGKILL
        with paid_layer(tmp_path) as layer:
            before, stored = stored, 250 - layer.uncached(images(range(250)))
            assert stored >= before + max(0, requests - 3 - THREADS)
            assert layer.meter.sent("learn") >= max(sent, len(notes(tmp_path / "received")))
            sent = layer.meter.sent("learn")
    with paid_layer(tmp_path) as layer:
        assert torch.equal(layer.ask(images(range(250))), vectors(range(250)))
        assert layer.meter.sent("learn") <= 250 + 10 * (THREADS + 3)


def interrupt(folder):
    """Ctrl-C comes while every thread has a request in flight, and the replies come once it is noticed."""
    together, noticed, wait_briefly = threading.Barrier(THREADS), threading.Event(), call._wait_briefly

    def notice(*arguments):
        noticed.set()
        wait_briefly(*arguments)

    def answer(numbers):
        if not noticed.is_set() and together.wait() == 0:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        noticed.wait()
        return vectors(numbers)

    call._wait_briefly, call._SHORTEST_GRACE, call._LONGEST_GRACE = notice, 600, 600
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with paid_layer(folder, answer) as layer, pytest.raises(KeyboardInterrupt):
        layer.ask(images(range(100)))


def test_ctrl_c_stops_sending_and_stores_the_replies_in_flight(start, tmp_path):
    assert exit_code(start(interrupt, tmp_path)) == 0
    with paid_layer(tmp_path) as layer:
        assert 100 - layer.uncached(images(range(100))) == layer.meter.sent("learn") == THREADS


def hang(folder):
    def answer(numbers):
        if numbers == [0]:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(600)

    call._SHORTEST_GRACE = 0.1
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt), paid_layer(folder, answer) as layer:
        layer.ask(images(range(100)))


def test_one_ctrl_c_leaves_a_hung_provider(start, tmp_path):
    assert exit_code(start(hang, tmp_path)) == 0


def ask_together(folder, numbers):
    def answer(numbers):
        time.sleep(0.005)
        return vectors(numbers)

    with paid_layer(folder, answer) as layer:
        note(folder / "ready", 1)
        while len(notes(folder / "ready")) < 2:
            time.sleep(0.001)
        for batch in torch.tensor(numbers).split(64):
            assert torch.equal(layer.ask(images(batch.tolist())), vectors(batch.tolist()))


def test_two_processes_pay_once_for_the_same_images(start, tmp_path):
    orders = list(range(200)), random.Random(0).sample(range(200), 200)
    assert list(map(exit_code, [start(ask_together, tmp_path, order) for order in orders])) == [0, 0]
    assert len(notes(tmp_path / "received")) <= 200 + 2 * DRIFT_CHECKS


def fill_the_disk(folder):
    import resource

    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    with paid_layer(folder) as layer, pytest.raises(StoreError, match="disk is full"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
        layer.ask(images(range(250)))


def test_a_failing_write_stops_spending_and_the_run_resumes(start, tmp_path):
    assert exit_code(start(fill_the_disk, tmp_path)) == 0
    with paid_layer(tmp_path) as layer:
        assert torch.equal(layer.ask(images(range(250))), vectors(range(250)))
        assert layer.meter.sent("learn") <= 250 + THREADS + 3


def send_at_a_rate(folder, name):
    """Each process starts its clock at 0, and notes when its image leaves."""
    own_clock = simulate_time(pytest.MonkeyPatch())

    def answer(numbers):
        note(folder / "left", own_clock.now)
        return vectors(numbers)

    Service(answer, name=name, host="shared", rate=1).ask([1])


def test_two_processes_share_a_rate(start, tmp_path):
    assert [exit_code(start(send_at_a_rate, tmp_path, name)) for name in "ab"] == [0, 0]
    first, second = notes(tmp_path / "left")
    assert second - first > 1


@pytest.mark.parametrize(
    ("rate", "max_batch", "size"), [(0.2, 16, 1), (2.5, 16, 1), (30, 16, 15), (50, 1, 1), (10_000, 64, 64)]
)
def test_batches_fit_the_rate(rate, max_batch, size):
    pacer = Pacer("service", rate, max_batch)
    with pacer.slot(size, threading.Event()):
        assert pacer.max_batch == size
    pacer.close()


def test_requests_are_evenly_spaced_and_hurry_only_after_a_pause(clock, monkeypatch):  # noqa: F811
    def gaps(count):
        times = []
        for _ in range(count):
            with pacer.slot(1, clock.event()):
                times.append(clock.now)
        return [later - earlier for earlier, later in pairwise(times)]

    monkeypatch.setattr(pace, "_full_collections", lambda: 0)
    # Even gaps would be 103 ms. Steady ones are nine tenths of that, and hurried ones half.
    with closing(Pacer("spaced", 10, 1)) as pacer:
        assert gaps(7) == pytest.approx([0.093] * 6, abs=0.002)
        clock.now += 1.1
        assert gaps(4) == pytest.approx([0.052] * 3, abs=0.002)


def test_a_request_that_garbage_collection_held_up_counts_when_it_leaves(clock):  # noqa: F811
    with closing(Pacer("held", 1, 1)) as pacer:
        for held_up in (False, True, False):
            with pacer.slot(1, clock.event()):
                if held_up:
                    gc.collect()
                    clock.now += 0.2
                    left = clock.now
        assert clock.now - left > 1
