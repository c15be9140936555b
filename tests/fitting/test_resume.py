"""Runs that are killed, cut off, capped or mixed up, against a server that keeps its own count."""

import json
import random
import sys

import pytest
import torch

from benchmarks.soak import Trial
from blackbox_adapt import BbadaptError, ProviderError, Reply, TransientError, fit, load_provider
from blackbox_adapt.query.layer import DRIFT_CHECKS
from blackbox_adapt.query.reference import CARDS
from tests.servers import Faults, PlainServer
from tests.servers.fixtures import loopback_only  # noqa: F401
from tests.servers.unruly import UnrulyServer
from tests.toys import colour_images, colour_logits, colour_provider, write_folder

TRAIN = colour_images(16)


def saved_weights(folder):
    return (folder / "weights.safetensors").read_bytes()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a fork server")
def test_ten_kills_lose_no_reply_and_end_in_the_same_adapter(tmp_path):
    data, draw, in_flight = write_folder(tmp_path / "data", *TRAIN), random.Random(0), 2
    with UnrulyServer() as server:

        def run(name, kills=()):
            trial = Trial(server, tmp_path / f"{name} run", slowness=1)
            trial.events = dict.fromkeys(kills, trial.kill)
            server.images = server.scored = 0
            words = [
                "fit",
                "--provider",
                "http",
                "--data",
                data,
                "--method",
                "vp",
                "--size",
                32,
                "--yes",
                "--json",
            ]
            words += ["-o", f"url={server.url}", "-o", f"concurrency={in_flight}", "--budget", 1400]
            *killed, output = trial.repeat(*words, "--out", tmp_path / name, until="is finished")
            assert len(killed) == len(kills)
            return json.loads(output)

        unbroken = run("unbroken")
        assert server.images == unbroken["images_sent"]
        broken = run("broken", draw.sample(range(5, unbroken["images_sent"] - 50, 10), 10))
    assert saved_weights(tmp_path / "broken") == saved_weights(tmp_path / "unbroken")
    assert server.images <= broken["images_sent"] <= unbroken["images_sent"] + 10 * (in_flight + DRIFT_CHECKS)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, ProviderError("outage")], ids=["Ctrl-C", "outage"])
@pytest.mark.parametrize(
    "options",
    [
        {"prompt_only": True, "encoder": "pca"},
        {"encoder": "none", "settings": {"mapping": "linear"}},
        {"method": "bar", "settings": {"augment": True}},
    ],
    ids=str,
)
def test_an_interrupted_fit_ends_in_the_same_adapter(options, failure, tmp_path):
    info = {"host": "127.0.0.1", "max_batch": 8}
    unbroken = fit(colour_provider(**info), TRAIN, out=tmp_path / "unbroken", budget=1500, **options)
    left = {"images": 0}

    def fragile(images):
        left["images"] -= len(images)
        if left["images"] < 0:
            raise failure
        return colour_logits(images)

    for images in (100, unbroken.results["images_sent"] - 250):
        left["images"] = images
        with pytest.raises((KeyboardInterrupt, ProviderError)):
            fit(colour_provider(fragile, **info), TRAIN, out=tmp_path / "broken", budget=1500, **options)
    resumed = fit(colour_provider(**info), TRAIN, out=tmp_path / "broken", budget=1500, **options)
    assert saved_weights(tmp_path / "broken") == saved_weights(tmp_path / "unbroken")
    assert resumed.history == unbroken.history


def test_a_higher_cap_continues_and_the_same_cap_sends_nothing(tmp_path):
    provider = colour_provider(name="colours")
    first = fit(provider, TRAIN, method="vp", budget=400, out=tmp_path).results
    assert fit(provider, TRAIN, method="vp", budget=400, out=tmp_path).results["steps"] == first["steps"]
    assert sum(provider.sent) == first["images_sent"]
    second = fit(provider, TRAIN, method="vp", budget=1000, out=tmp_path).results
    assert second["steps"] > first["steps"] + 60
    assert sum(provider.sent) == second["images_sent"] <= 1000


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "differs in its settings"),
        ({"data": colour_images(16, seed=5)}, "differs in its data"),
        ({"provider": colour_provider(name="other")}, "differs in its provider"),
    ],
)
def test_another_fit_never_takes_over_a_folder(change, message, tmp_path):
    options = {"provider": colour_provider(name="colours"), "data": TRAIN, "method": "vp", "budget": 200}
    fit(out=tmp_path, **options)
    before = saved_weights(tmp_path)
    with pytest.raises(BbadaptError, match=message):
        fit(out=tmp_path, **options | change)
    assert saved_weights(tmp_path) == before
    assert fit(out=tmp_path, fresh=True, **options | change).results["images_sent"] <= 200


def test_a_saved_adapter_without_a_run_is_not_overwritten(tmp_path):
    fit(None, TRAIN, encoder="pca").save(tmp_path)
    with pytest.raises(BbadaptError, match=r"already holds adapter\.json"):
        fit(None, TRAIN, encoder="pca", out=tmp_path)


@pytest.mark.parametrize("budget", [48, 60, 230, 400])
def test_a_cap_that_retries_use_up_still_leaves_an_adapter(budget, tmp_path):
    with PlainServer(faults=Faults(share=0.35, kinds=(500,), seed=2)) as server:
        provider = load_provider("http", url=server.url, concurrency=1)
        adapter = fit(provider, TRAIN, encoder="none", size=32, budget=budget, out=tmp_path)
        assert server.images == adapter.results["images_sent"] <= budget
        assert adapter.evaluate(colour_images(20, seed=1))["accuracy"] > 0.75


def test_a_full_disk_at_a_checkpoint_loses_nothing(tmp_path, monkeypatch):
    provider = colour_provider(name="colours", price=0.001)

    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("safetensors.torch.save", full)
        with pytest.raises(OSError, match="No space"):
            fit(provider, TRAIN, method="vp", budget=500, out=tmp_path)
    resumed = fit(provider, TRAIN, method="vp", budget=500, out=tmp_path)
    unbroken = fit(colour_provider(price=0.001), TRAIN, method="vp", budget=500)
    assert torch.equal(resumed.prompt.weights, unbroken.prompt.weights)
    assert sum(provider.sent) == unbroken.results["images_sent"] + CARDS


def test_a_finished_fit_is_never_replaced_by_a_lesser_one(tmp_path, monkeypatch):
    provider = colour_provider(name="colours", price=0.001)
    options = {"method": "vp", "out": tmp_path / "out"}
    first = fit(provider, TRAIN, budget=1200, **options)
    before, sent = saved_weights(tmp_path / "out"), sum(provider.sent)
    assert first.results["prompt_kept"]
    monkeypatch.setenv("BBADAPT_CACHE_DIR", str(tmp_path / "empty cache"))
    for budget in (1200, 300):
        assert fit(provider, TRAIN, budget=budget, **options).results == first.results
    assert sum(provider.sent) == sent
    with pytest.raises(BbadaptError, match="finished with a budget of 1,200"):
        fit(provider, TRAIN, test=colour_images(2, seed=1), budget=300, **options)
    with pytest.raises(BbadaptError, match="is unchanged"):
        fit(provider, TRAIN, budget=1210, **options)
    assert saved_weights(tmp_path / "out") == before


def test_an_unnamed_function_is_replayed_and_must_not_have_changed(tmp_path):
    options = {"method": "vp", "budget": 600, "out": tmp_path}
    fit(colour_provider(), TRAIN, **options)
    before, same = saved_weights(tmp_path), colour_provider()
    fit(same, TRAIN, **options)
    assert (sum(same.sent), saved_weights(tmp_path)) == (CARDS, before)
    with pytest.raises(BbadaptError, match="has changed"):
        fit(colour_provider(lambda images: -colour_logits(images)), TRAIN, **options)


def test_fresh_starts_again_after_the_model_changed_under_a_fresh_run(tmp_path):
    def upgraded(images):
        return Reply(colour_logits(images), "1" if sum(provider.sent) < 200 else "2")

    provider = colour_provider(upgraded, name="colours", price=0.001)
    options = {"method": "vp", "budget": 400, "out": tmp_path, "fresh": True}
    with pytest.raises(BbadaptError, match="--fresh"):
        fit(provider, TRAIN, **options)
    assert fit(provider, TRAIN, **options).manifest.provider.version == "2"


def test_one_retry_costs_a_one_pass_budget_one_image(tmp_path):
    def flaky(images):
        if len(provider.sent) == 2:
            raise TransientError("busy")
        return colour_logits(images)

    provider = colour_provider(flaky, host="127.0.0.1", max_batch=1)
    results = fit(provider, TRAIN, encoder="none", budget=48).results
    assert (results["images_sent"], results["images_used"]) == (48, 47)
