"""Bad images, outages, throttling and caps, through a real server and whole fits and predictions."""

import logging
import random

import pytest
import torch

from blackbox_adapt import ProviderError, Reply, TransientError, fit, from_function, load_provider
from blackbox_adapt.errors import CapReached, Outage, Unreachable, UsageError
from blackbox_adapt.provider import Errand
from blackbox_adapt.query import retry, sender, throttle
from blackbox_adapt.query.layer import DRIFT_CHECKS, QueryLayer
from blackbox_adapt.query.meter import Meter
from tests.clock import clock  # noqa: F401
from tests.query.test_layer import Service, failing, images, vectors
from tests.servers import Faults, colour_images
from tests.servers.fixtures import loopback_only  # noqa: F401
from tests.servers.unruly import ODD_REPLIES, UnrulyServer

TRAIN, NEW = colour_images(4, size=16), colour_images(10, seed=1, size=16)


def fitted(server, data=TRAIN, budget=100, **options):
    provider = load_provider("http", **server.options, price=0.01, **options)
    return fit(provider, data, method="none", encoder="none", size=16, budget=budget)


def failed_rows(predictions):
    return [row for row, each in enumerate(predictions) if each.error]


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("status", [400, 403, 500])
def test_bad_images_cost_their_own_rows_on_every_run(status, batch):
    with UnrulyServer(batch=batch) as server:
        # Batches that fail at the same time would compete for the repeats that splitting them takes.
        adapter, bad = fitted(server, concurrency=8 if batch == 1 else 1), [0, 1, 2, 3, 17, 29]
        for row in bad:
            server.always_fail(NEW[0][row], status)
        first = adapter.predict(NEW[0])
        before = server.images
        again = adapter.predict(NEW[0])
        # One attempt each, a control after every three failures and at the end, and two reference images.
        assert server.images - before <= len(bad) + (len(bad) // 3 + 1) + 2
    assert failed_rows(first) == failed_rows(again) == bad
    assert f"HTTP {status}" in again[17].error
    assert all(each.label == label for each, label in zip(again, NEW[1], strict=True) if not each.error)


@pytest.mark.parametrize("status", [400, 500])
def test_a_bad_training_image_is_named_and_left_out(status):
    with UnrulyServer() as server:
        server.always_fail(TRAIN[0][0], status)
        adapter = fitted(server)
        assert adapter.evaluate(NEW)["accuracy"] == 1
    assert f"HTTP {status}" in "".join(adapter.results["notes"])


def test_a_plugin_that_crashes_on_one_image_loses_that_row_and_shows_its_line():
    service = Service(lambda numbers: vectors(numbers) * (1 / (3 not in numbers)))
    with service.layer() as layer:
        _, answered, refused = layer.answer(images(range(6)))
    assert answered == [0, 1, 2, 4, 5]
    assert "ZeroDivisionError" in refused[3]
    assert ".py:" in refused[3]


def test_a_provider_that_refuses_everything_is_stopped_within_a_few_images():
    service = Service(
        lambda numbers: [ProviderError(f"It wrote <think> for {numbers[0]}")], host="h", max_batch=1
    )
    with pytest.raises(ProviderError, match="<think>"):
        service.ask(range(100))
    assert len(service.received) <= 8


def test_a_batch_that_is_too_large_for_the_service_shrinks():
    service = Service(failing(ProviderError("413"), lambda numbers: len(numbers) > 4), host="h", max_batch=8)
    assert torch.equal(service.ask(range(40)), vectors(range(40)))
    assert len(service.received) == 40 + 8


def test_a_cold_start_is_waited_out_aloud(monkeypatch, caplog):
    monkeypatch.setattr(retry, "BACKOFF", retry.Backoff(first=0.002, longest=0.04, announced=0.02))
    with UnrulyServer() as server, caplog.at_level(logging.WARNING):
        answer = server.answer
        server.answer = lambda request: ODD_REPLIES["cold"] if server.requests < 10 else answer(request)
        assert fitted(server, concurrency=1).evaluate(NEW)["accuracy"] == 1
    assert "before trying again. HTTP 503" in caplog.text


def test_an_outage_is_no_images_fault_and_costs_few_attempts():
    with UnrulyServer() as server:
        adapter, before = fitted(server, concurrency=1), server.images
        server.on_scored = lambda scored: (
            scored > before + 14 and setattr(server, "stuck", ODD_REPLIES["cold"])
        )
        with pytest.raises(Outage):
            adapter.predict(NEW[0])
        # One image is tried until the service is in doubt, and then a control.
        assert server.images - server.scored <= 2 * retry.BACKOFF.attempts
        server.stuck, server.on_scored = None, lambda scored: None
        assert [each.label for each in adapter.predict(NEW[0])] == NEW[1]


def test_one_thread_waits_out_an_outage_for_all():
    service = Service(failing(TransientError("503")), max_batch=1, max_concurrency=8)
    with pytest.raises(Outage):
        service.ask(range(100))
    # Each thread may have a request in flight when the third failure puts the service in doubt.
    assert len(service.received) <= 2 + 8 + retry.BACKOFF.attempts


def test_a_restart_is_waited_out_at_no_cost():
    refusing = failing(Unreachable("Connection refused"), lambda _: 10 < len(service.requests) <= 18)
    service = Service(refusing, host="h", price=1, max_batch=1)
    with service.layer(budget=20) as layer:
        assert torch.equal(layer.ask(images(range(20))), vectors(range(20)))
    assert (layer.meter.sent("learn"), layer.meter.cost) == (28, 20)


def test_odd_replies_are_sent_again_and_never_stored():
    with UnrulyServer(faults=Faults(0.2, (*ODD_REPLIES, "html", "reset"), seed=3)) as server:
        adapter = fitted(server, concurrency=1)
        assert [each.label for each in adapter.predict(NEW[0])] == NEW[1]
        assert len(server.injected) >= 4


def test_throttling_lowers_the_rate_and_costs_neither_dollars_nor_training_images(clock, monkeypatch):  # noqa: F811
    """The service takes 25 images in any second, and the client could send 100."""
    monkeypatch.setattr(retry, "BACKOFF", retry.Backoff(first=0.1))
    throttled_before = {}

    def on_scored(scored):
        clock.now += 0.01
        throttled_before[scored] = server.throttled

    with UnrulyServer(limit=25) as server:
        server.on_scored = on_scored
        results = fitted(server, colour_images(20, size=16), budget=60, concurrency=1).results
    assert server.scored == results["images_used"] == 60
    assert results["images_sent"] == server.images == 60 + server.throttled
    assert results["cost_usd"] == pytest.approx(0.6)
    # The opening burst meets the limit, and the rate that was learnt from it never does.
    assert 0 == throttled_before[25] < throttled_before[26] == server.throttled


def test_a_quota_that_stays_spent_ends_the_run_at_no_cost():
    service = Service(
        failing(TransientError("quota", status=429)), host="h", price=1, max_batch=1, max_concurrency=8
    )
    with service.layer() as layer, pytest.raises(Outage, match="quota"):
        layer.ask(images(range(50)))
    assert layer.meter.cost == 0
    # Every thread may try until it takes the service for stalled. Then one goes on, and ends with a control.
    assert layer.meter.sent("learn") == len(service.received)
    assert len(service.received) <= 8 * sender._STALLED + retry.BACKOFF.attempts + 1


@pytest.mark.parametrize(
    ("limit", "burst", "share", "least_speed", "most_throttled"),
    [(5, 5, 0, 4, 0.05), (50, 500, 0, 35, 0.05), (0.5, 1, 0, 0.35, 0.2), (1000, 1000, 0.1, 80, 0.12)],
    ids=["five a second", "after a burst", "slow", "whatever the rate"],
)
def test_the_learnt_rate_nears_the_limit(limit, burst, share, least_speed, most_throttled, clock):  # noqa: F811
    """On a simulated clock, with a token bucket and a client that could send 100 a second."""
    draw, tokens, filled_at, answers = random.Random(0), burst, 0.0, []
    learner = throttle.Throttle()
    for _ in range(3000):
        learner.wait(clock.event())
        left_at = learner.leaving(1)
        tokens, filled_at = min(burst, tokens + limit * (clock.now - filled_at)), clock.now
        clock.now += 0.01
        answers.append(tokens >= 1 and draw.random() >= share)
        tokens -= answers[-1]
        learner.note_answer() if answers[-1] else learner.note_throttled(left_at, 1, None)
    assert sum(answers) / clock.now >= least_speed
    assert answers.count(False) <= most_throttled * len(answers)


@pytest.mark.parametrize("burst", [27, 40])
def test_a_burst_that_fills_the_services_second_lowers_the_rate_only_once(burst, clock):  # noqa: F811
    """The service takes 25 images in any second, and a thread is always ready with another."""
    learner, accepted = throttle.Throttle(), []

    def answer(left_at):
        if room := sum(at > left_at - 1 for at in accepted) < 25:
            accepted.append(left_at)
        learner.note_answer() if room else learner.note_throttled(left_at, 1, None)
        return room

    assert sum(map(answer, [learner.leaving(1) for _ in range(burst)])) == 25
    for _ in range(100):
        learner.wait(clock.event())
        assert answer(learner.leaving(1))
    assert learner.limit == pytest.approx(0.9 * 25)


@pytest.mark.parametrize("seed", range(20))
def test_throttling_at_random_never_slows_a_job_to_a_standstill(seed, clock):  # noqa: F811
    draw = random.Random(seed)
    learner = throttle.Throttle()
    for number in range(300):
        learner.wait(clock.event())
        left_at = learner.leaving(1)
        # A slow start makes the first estimate of the accepted rate far too low.
        clock.now += 0.5 if number < 10 else 0.01
        learner.note_answer() if draw.random() > 0.18 else learner.note_throttled(left_at, 1, None)
    assert clock.now < 120


def test_failures_at_most_double_a_bill_that_has_no_cap(monkeypatch):
    monkeypatch.setattr(retry, "BACKOFF", retry.Backoff(first=1e-5, longest=1e-4))
    service = Service(failing(TransientError("500"), lambda numbers: numbers[0] % 2), host="h", max_batch=1)
    with service.layer() as layer:
        assert layer.answer(images(range(200)), account="score").positions == list(range(0, 200, 2))
    assert len(service.received) <= 2 * 200 + 40


def test_a_cap_that_covers_half_of_the_images_labels_that_half():
    with UnrulyServer() as server:
        adapter, (pixels, truth), seen = fitted(server), colour_images(40, seed=2, size=16), []
        before = server.images
        with pytest.raises(CapReached):
            seen.extend(adapter.stream(pixels, max_cost=0.6))
        assert server.images - before == 60
        assert [each.label for each in seen] == truth[: len(seen)]
        assert len(seen) >= 60 - DRIFT_CHECKS
        adapter.predict(pixels)
        assert server.images - before <= 120 + 2 * DRIFT_CHECKS


def test_an_interrupted_fresh_prediction_does_not_pay_again():
    with UnrulyServer() as server:
        adapter, (pixels, _) = fitted(server, concurrency=4), colour_images(40, seed=2, size=16)
        adapter.predict(pixels)
        before = server.images
        next(stream := adapter.stream(pixels, fresh=True))
        stream.close()
        adapter.predict(pixels, fresh=True)
        assert 120 <= server.images - before <= 120 + 2 * DRIFT_CHECKS
        adapter.predict(pixels, fresh=True)
        assert server.images - before >= 240


def test_the_cap_follows_what_replies_say_that_they_cost():
    service = Service(lambda numbers: Reply(vectors(numbers), cost=0.03), price=0.01, max_batch=1)
    with QueryLayer(service.provider, Meter(price=0.01, max_cost=0.31)) as layer:
        assert len(layer.answer(images(range(30)), partial=True).positions) == 10
        assert layer.meter.cost == pytest.approx(0.3)


def test_errands_are_counted_retried_and_run_only_before_real_sending():
    attempts = []

    def embed():
        attempts.append(None)
        if len(attempts) == 1:
            raise TransientError("busy", status=429)
        return 0.25

    provider = from_function(lambda batch: torch.ones(len(batch), 1), name="f", price=0.5)
    provider.errands = lambda fresh=False: [Errand(embed, 1.0)] * (len(attempts) < 2)
    with QueryLayer(provider, Meter(price=0.5, max_cost=0.9)) as layer, pytest.raises(CapReached):
        layer.ask(images([1]))
    with QueryLayer(provider, Meter(price=0.5)) as layer:
        assert (layer.uncached(images([1])), attempts) == (1, [])
        layer.ask(images([1]))
        assert (layer.meter.cost, layer.meter.sent("learn"), layer.requests) == (0.75, 1, 3)


def test_a_usage_error_ends_the_run_at_once():
    service = Service(failing(UsageError("Remove max_tokens.")), host="h")
    with pytest.raises(UsageError, match="max_tokens"):
        service.ask(range(9))
    assert len(service.requests) == 1
