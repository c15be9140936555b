"""The price of a job, and an outage, for an adapter that sends only some images."""

import csv
import json
from types import SimpleNamespace

import pytest

from blackbox_adapt import Adapter, BbadaptError, TransientError, fit
from blackbox_adapt.adapter import fallback
from blackbox_adapt.deploy import BulkJob, estimate
from blackbox_adapt.errors import Outage, ProviderError
from blackbox_adapt.query import retry
from tests.cli.test_commands import run
from tests.toys import colour_images, colour_provider, marked_images, marked_logits, write_folder

NEW, LABELS = marked_images(30, seed=1)
PRICE = 0.002


class Service:
    """`failure` is raised once `healthy_for` more requests have been answered."""

    def __init__(self, failure=None, healthy_for=0):
        self.failure, self.healthy_for = failure, healthy_for
        self.provider = colour_provider(self, name="marks", price=PRICE, rate=1000, max_batch=1)

    def __call__(self, images):
        self.healthy_for -= 1
        if self.failure and self.healthy_for < 0:
            raise self.failure
        return marked_logits(images)


def failing():
    return Service(TransientError("HTTP 503", status=503)).provider


def healthy():
    return Service().provider


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BBADAPT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        out = tmp_path_factory.mktemp("routed")
        fit(healthy(), marked_images(24), out=out, method="none", encoder="pca", budget=200)
    return out


def test_a_dry_run_prices_what_is_then_sent_and_writes_nothing(folder, tmp_path):
    photos, out = write_folder(tmp_path / "photos", NEW, LABELS), tmp_path / "rows.csv"
    command = ["predict", folder, photos, "--out", out, "--provider", f"{__name__}:healthy"]
    planned = json.loads(run(*command, "--dry-run", "--json").stdout)
    assert f"Of 90 images, {planned['images_to_send']} would be sent" in run(*command, "--dry-run").stdout
    assert json.loads(run(*command, "--dry-run", "--json", "--send", "all").stdout)["images_to_send"] == 90
    assert [path.name for path in tmp_path.iterdir()] == ["photos"]
    assert 10 < planned["images_to_send"] < 60
    assert planned["cost_usd"] == pytest.approx(PRICE * planned["images_to_send"])

    done = json.loads(run(*command, "--max-cost", planned["max_cost_usd"], "--json").stdout)
    assert done["answered"] == 90 and 0 <= done["images_sent"] - planned["images_to_send"] <= 8
    out.unlink()
    assert json.loads(run(*command, "--dry-run", "--json").stdout)["images_to_send"] == 0


def test_a_sample_prices_a_long_job_and_its_cap_covers_it(folder, monkeypatch):
    service = Service()
    job = BulkJob(Adapter.load(folder, service.provider), NEW * 2 + marked_images(100, seed=2)[0])
    monkeypatch.setattr(estimate, "SAMPLE", 100)
    planned = job.estimate()
    assert (planned.images, planned.sampled, service.provider.sent) == (480, 100, [])
    assert planned.seconds == pytest.approx(planned.images_to_send / 1000)
    assert job.run(max_cost=planned.max_cost_usd).cost_usd == pytest.approx(planned.cost_usd, rel=0.35)


def test_in_an_outage_only_a_caller_who_chose_it_gets_local_answers_and_they_are_marked(folder, monkeypatch):
    service = Service(TransientError("HTTP 503", status=503), healthy_for=12)
    monkeypatch.setattr(fallback, "time", SimpleNamespace(time=lambda: 0))
    adapter = Adapter.load(folder, service.provider)
    with adapter.predictor(on_outage="local") as predictor:
        during = predictor.predict(NEW)
        attempts = len(service.provider.sent)
        assert predictor.predict(NEW) == during and len(service.provider.sent) == attempts
        with pytest.raises(Outage):
            adapter.predict(NEW)
        service.failure = None
        fallback.time.time = lambda: fallback.REST_SECONDS
        after = predictor.predict(NEW)
    local = adapter.predict(NEW, send="none")
    assert after == adapter.predict(NEW) and not any(each.fallback for each in after)
    for got, usual, alone in zip(during, after, local, strict=True):
        assert got.probabilities == pytest.approx((alone if got.fallback else usual).probabilities, abs=1e-5)
    needed = [
        usual.confidence != pytest.approx(alone.confidence) for usual, alone in zip(after, local, strict=True)
    ]
    assert 0 < sum(each.fallback for each in during) <= sum(needed) - 4


def test_a_caller_with_a_fallback_does_not_sit_out_a_long_wait(folder, monkeypatch):
    monkeypatch.setattr(retry, "BACKOFF", retry.Backoff(first=0.01, longest=0.01, attempts=10_000))
    monkeypatch.setattr("blackbox_adapt.adapter.adapter.PATIENCE_SECONDS", 0.05)
    for failure in (TransientError("HTTP 503", status=503), TransientError("HTTP 429", 600, status=429)):
        provider = Service(failure).provider
        assert Adapter.load(folder, provider).predict(NEW[0], send="all", on_outage="local")[0].fallback
        assert len(provider.sent) < 50


def test_a_wrong_key_is_no_outage(folder):
    provider = Service(ProviderError("HTTP 401", status=401)).provider
    with pytest.raises(ProviderError, match="401"):
        Adapter.load(folder, provider).predict(NEW, on_outage="local")


def test_an_adapter_without_a_local_head_refuses_before_any_outage():
    adapter = fit(colour_provider(), colour_images(4), method="none", encoder="none")
    with pytest.raises(BbadaptError, match="no local classifier"):
        adapter.predictor(on_outage="local")


def test_the_command_marks_and_counts_the_fallbacks(folder, tmp_path):
    photos, out = write_folder(tmp_path / "photos", NEW, LABELS), tmp_path / "rows.csv"
    options = ["--provider", f"{__name__}:failing", "--yes", "--on-outage", "local"]
    result = run("predict", folder, photos, "--out", out, *options)
    marks = [row["fallback"] for row in csv.DictReader(out.read_text().splitlines())]
    assert result.exit_code == 0 and len(marks) == 90 and set(marks) == {"true", "false"}
    assert f"{marks.count('true')} of them by the local classifier because the provider" in result.stderr
