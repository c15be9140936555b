"""The query layer in one process: forms of reply, batching, caps, retries and errors."""

import io
import random
import threading
import traceback
from collections import namedtuple
from contextlib import suppress

import numpy as np
import pytest
import torch
from bbadapt_providers.encoding import png
from PIL import Image

from blackbox_adapt.errors import CapReached, Outage, ProviderError, TransientError, Unreachable, UsageError
from blackbox_adapt.provider import from_function
from blackbox_adapt.query import guard, retry, store
from blackbox_adapt.query.layer import ImagesRejected, QueryLayer
from blackbox_adapt.query.meter import Meter
from blackbox_adapt.query.sender import png_bound

DEFAULT_BACKOFF = retry.BACKOFF


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(retry, "BACKOFF", retry.Backoff(first=1e-4, longest=1e-3))
    monkeypatch.setattr(guard, "_CHOICE", random.Random(0))


def images(numbers, size=4):
    """Plain images whose pixels are their number."""
    return torch.tensor(list(numbers), dtype=torch.uint8).view(-1, 1, 1, 1).repeat(1, size, size, 3)


def vectors(numbers):
    return torch.tensor([[n / 256, 1 - n / 256] for n in numbers])


class Service:
    """A provider that answers by image number and notes its requests."""

    def __init__(self, answer=vectors, name="service", **info):
        self.answer, self.requests = answer, []
        self.provider = from_function(self.predict, name=name, **info)

    def predict(self, batch):
        numbers = batch[:, 0, 0, 0].tolist()
        self.requests.append(numbers)
        return self.answer(numbers)

    @property
    def received(self):
        return [number for request in self.requests for number in request]

    def layer(self, budget=None, **settings):
        return QueryLayer(self.provider, Meter(price=self.provider.info.price, budget=budget), **settings)

    def ask(self, numbers, budget=None, recurring=True, **settings):
        with self.layer(budget, **settings) as layer:
            return layer.ask(images(numbers), recurring=recurring)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (torch.tensor([[0.1, 0.9]], dtype=torch.float64), torch.tensor([[0.1, 0.9]])),
        (torch.tensor([[0.5, 0.25]], dtype=torch.bfloat16), torch.tensor([[0.5, 0.25]])),
        (np.array([[0, 1]]), torch.tensor([[0.0, 1.0]])),
        ([[0.1, np.float32(0.5), 1]], torch.tensor([[0.1, 0.5, 1]])),
        ([np.array([0.1, 0.9])], torch.tensor([[0.1, 0.9]])),
        ([{"b": np.float64(0.1), "é": 1}], [{"b": 0.1, "é": 1.0}]),
        (["cat"], [{"cat": 1.0}]),
        (np.array(["cat"]), [{"cat": 1.0}]),
        ([("dog", "cat")], [{"dog": 1.0, "cat": 1.0}]),
        ([[]], [{}]),
        ([{}], [{}]),
    ],
)
def test_replies_are_the_same_sent_cached_or_direct(reply, expected):
    service = Service(lambda _: reply)
    for got in (service.ask([1]), service.ask([1]), service.ask([1], recurring=False)):
        if isinstance(expected, list):
            assert repr(got) == repr(expected)
        else:
            torch.testing.assert_close(got, expected, rtol=0, atol=0)
    assert len(service.requests) == 2


@pytest.mark.parametrize("recurring", [True, False])
@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (torch.tensor([[0.5, torch.nan]]), "NaN"),
        ([{"a": 0.5, "b": float("nan")}], "NaN"),
        ([[1e300]], "infinity"),
        (torch.zeros(2, 3), "shape"),
        (torch.zeros(1), "shape"),
        (torch.zeros(1, 0), "no scores"),
        ([{}, {}], "2 replies for 1"),
        ("<html>", "a str"),
        (None, "NoneType"),
        ([0.5], "a float"),
        ([{"a": "0.5"}], "should be a number"),
        ([[True, False]], "should be a number"),
        ([{1: 0.5}], "not a string"),
        ([[3.0, -2.0]], "kind to logits"),
        ([{"a": 97.0}], "percentages"),
        (["Model is loading"], "Model is loading"),
        (["Error: no such model"], "in place of a label"),
        (torch.zeros(1, 300_000), "oversized"),
        (["x" * 5_000_000], "oversized"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_replies_are_named_and_not_cached(reply, cause, recurring):
    service = Service(lambda _: reply)
    with pytest.raises(ProviderError, match=cause):
        service.ask([1], recurring=recurring)
    with service.layer() as layer:
        assert layer.uncached(images([1])) == 1


def test_width_must_match_the_labels_and_earlier_replies():
    with pytest.raises(ProviderError, match="3 labels"):
        Service(labels=["a", "b", "c"]).ask([1])
    with pytest.raises(ProviderError, match="2 scores an image, but earlier it returned 1"):
        Service(lambda numbers: torch.zeros(1, numbers[0]), max_batch=1).ask([1, 2])


def test_repeats_are_sent_once_and_all_images_are_reported():
    service, progress = Service(max_batch=2), []
    with service.layer() as layer:
        layer.on_progress = progress.append
        assert layer.uncached(images([3, 1, 3, 2])) == 3
        assert torch.equal(layer.ask(images([3, 1, 3, 2])), vectors([3, 1, 3, 2]))
        layer.ask(images([1, 4]))
        assert layer.ask(images([])).shape == (0, 2)
        assert layer.uncached(images([1], size=5)) == 1
        with pytest.raises(UsageError, match="uint8"):
            layer.ask(images([1]).float())
    assert service.requests == [[3, 1], [2], [4]]
    assert (layer.cache_hits, sum(progress)) == (2, 6)


@pytest.mark.parametrize(("info", "stored"), [({}, 0), ({"price": 1}, 1), ({"host": "h", "price": 0}, 1)])
def test_only_a_free_local_provider_forgets_perturbed_images(info, stored):
    with Service(**info).layer() as layer:
        layer.ask(images([1]), recurring=False)
        assert layer.uncached(images([1])) == 1 - stored


def test_requests_are_packed_by_bytes():
    for size in (1, 64, 700):
        noise = np.random.default_rng(0).integers(0, 256, (size, size, 3), np.uint8)
        assert len(png(torch.from_numpy(noise))) <= png_bound(size, size)
        for level in (0, 6):
            Image.fromarray(noise).save(file := io.BytesIO(), "PNG", compress_level=level)
            assert file.tell() <= png_bound(size, size)
    for limit, sizes in ((3 * png_bound(4, 4) + 1, [3, 1]), (1, [1, 1, 1, 1])):
        service = Service(name=None, max_request_bytes=limit)
        service.ask(range(4))
        assert [len(request) for request in service.requests] == sizes


def test_concurrency_is_reached_and_not_passed():
    together, threads = threading.Barrier(4, timeout=20), set()

    def answer(numbers):
        threads.add(threading.get_ident())
        together.wait()
        return vectors(numbers)

    assert torch.equal(Service(answer, max_batch=1, max_concurrency=4).ask(range(12)), vectors(range(12)))
    assert len(threads) == 4


def test_a_call_that_cannot_fit_sends_nothing():
    service = Service()
    with service.layer(budget=5) as layer:
        with pytest.raises(CapReached, match="--budget"):
            layer.ask(images(range(4)), keep=2)
        assert not service.requests
        layer.ask(images(range(5)))
        layer.ask(images(range(5)), keep=9)
        layer.ask(images(range(9)), account="score")


@pytest.mark.parametrize("seed", range(12))
def test_caps_hold_under_random_failures_and_resumes(seed, tmp_path):
    rng, luck = random.Random(seed), random.Random(seed + 100)

    def answer(numbers):
        if luck.random() < 0.2:
            raise TransientError("500")
        return [TransientError("429") if luck.random() < 0.2 else row for row in vectors(numbers)]

    service = Service(answer, price=0.1, max_batch=rng.randint(1, 6), max_concurrency=rng.randint(1, 6))
    budget, affordable = rng.randint(0, 50), rng.randint(0, 80)
    for _ in range(5):
        meter = Meter(price=0.1, budget=budget, max_cost=affordable / 10, path=tmp_path / "spent.json")
        account, keep = rng.choice(["learn", "score"]), rng.randint(0, 5)
        numbers, room = rng.choices(range(40), k=rng.randint(1, 20)), meter.room(account)
        # The threads' order decides which image has the bad luck. The caps hold however the call ends.
        with QueryLayer(service.provider, meter) as layer, suppress(CapReached, ImagesRejected, Outage):
            assert torch.equal(layer.ask(images(numbers), account=account, keep=keep), vectors(numbers))
        assert meter.room(account) >= min(keep, room)
        assert meter.sent("learn") <= budget
        assert meter.sent("learn") + meter.sent("score") == len(service.received) <= affordable


@pytest.mark.parametrize("recurring", [True, False])
def test_only_failed_images_are_resent_and_rejections_spare_the_rest(recurring):
    def answer(numbers):
        failures = {2: ProviderError("too dark")}
        if len(service.requests) == 1:
            failures[1] = TransientError("busy")
        return [failures.get(n, {"n": n / 8}) for n in numbers]

    service = Service(answer)
    with pytest.raises(ImagesRejected, match="too dark") as caught:
        service.ask(range(4), recurring=recurring)
    assert service.requests == [[0, 1, 2, 3], [1]]
    assert caught.value.errors == {2: "too dark"}
    assert caught.value.replies == [{"n": 0}, {"n": 1 / 8}, {"n": 3 / 8}]


def failing(error, when=lambda numbers: True):
    def answer(numbers):
        if when(numbers):
            raise error
        return vectors(numbers)

    return answer


@pytest.mark.parametrize("bad", [0, 5, 7])
def test_a_batch_that_keeps_failing_is_split_to_find_the_bad_image(bad):
    with pytest.raises(ImagesRejected) as caught:
        Service(failing(TransientError("500"), lambda numbers: bad in numbers)).ask(range(8))
    assert list(caught.value.errors) == [bad]
    assert torch.equal(caught.value.replies, vectors(n for n in range(8) if n != bad))


def test_an_outage_ends_the_call_without_trying_every_image():
    service = Service(failing(TransientError("503")), max_batch=1)
    with pytest.raises(ProviderError, match="still fails after many attempts: 503"):
        service.ask(range(100))
    assert service.received.count(0) == 3
    assert len(service.received) == 3 + retry.BACKOFF.attempts


def test_a_service_that_was_never_reached_fails_early():
    service = Service(failing(Unreachable("Connection refused")))
    with pytest.raises(ProviderError, match="cannot be reached"):
        service.ask(range(100))
    assert len(service.requests) == 3


def test_backoff_outlasts_a_minute_and_honours_retry_after():
    backoff = DEFAULT_BACKOFF
    assert sum(min(backoff.delay(n, None) for _ in range(99)) for n in range(1, backoff.attempts)) > 60
    assert min(delays := {backoff.delay(1, 7) for _ in range(99)}) >= 7
    assert len(delays) > 1
    with pytest.raises(ProviderError, match="wait of 86,400 s"):
        Service(failing(TransientError("quota", retry_after=86_400))).ask([1])


def test_a_permanent_error_stops_new_requests_and_keeps_those_in_flight():
    together = threading.Barrier(3, timeout=20)

    def answer(numbers):
        together.wait()
        if numbers == [0]:
            raise ProviderError("401", status=401)
        if numbers == [1]:
            raise TransientError("429", retry_after=600)
        return vectors(numbers)

    service = Service(answer, max_batch=1, max_concurrency=3)
    with service.layer() as layer:
        with pytest.raises(ProviderError, match="401"):
            layer.ask(images(range(3)))
        assert layer.uncached(images([2])) == 0
    assert len(service.requests) == 3


@pytest.mark.parametrize("recurring", [True, False])
def test_running_out_of_memory_halves_the_batch(recurring):
    service = Service(failing(torch.OutOfMemoryError(), lambda numbers: len(numbers) > 2), max_batch=8)
    assert torch.equal(service.ask(range(12), recurring=recurring), vectors(range(12)))
    assert [len(request) for request in service.requests] == [8, 4, 2, 2, 2, 2, 2, 2]
    with pytest.raises(ProviderError, match="out of memory"):
        Service(failing(torch.OutOfMemoryError())).ask([20, 21])


@pytest.mark.parametrize("kind", [KeyError, ProviderError, TransientError])
@pytest.mark.parametrize("raised", [True, False])
def test_secrets_reach_no_error(kind, raised):
    error = kind("key hunter2 refused")
    service = Service(failing(error) if raised else lambda _: [error], host="h")
    service.provider.secrets = ["hunter2"]
    with pytest.raises(ProviderError) as caught:
        service.ask([1])
    link = caught.value
    while link:
        assert "hunter2" not in "".join(traceback.format_exception_only(link)) + repr(vars(link))
        link = link.__cause__ or link.__context__


def test_a_full_disk_stops_spending(monkeypatch):
    service, usage = Service(price=1, max_batch=1), namedtuple("usage", "free")
    monkeypatch.setattr(store.shutil, "disk_usage", lambda _: usage(0 if service.requests else 2**40))
    with pytest.raises(store.StoreError, match="is full"):
        service.ask(range(5))
    assert service.received == [0]
