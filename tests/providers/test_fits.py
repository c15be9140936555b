"""Whole fits through every remote provider."""

from dataclasses import replace

import pytest

import blackbox_adapt
from tests import servers
from tests.servers import KEY, Faults, colour_images
from tests.servers.fixtures import loopback_only, real_url  # noqa: F401


def fit(name, options, out, *, method, budget):
    provider = blackbox_adapt.load_provider(name, **options)
    # At the services' own rates, each fit would take ten seconds.
    provider.info = replace(provider.info, rate=None)
    data, test = colour_images(8), colour_images(4, seed=1)
    settings = {"method": method, "budget": budget, "encoder": "none", "size": 80, "seed": 0}
    results = blackbox_adapt.fit(provider, data, test=test, out=out, **settings).results
    assert 0 < results["images_sent"] <= budget
    assert not [file for file in out.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]
    return results


def fit_twice(name, options, out):
    """The default method needs no prompt for such easy classes, so a second fit trains one."""
    default = fit(name, options, out / "gated", method="gated", budget=300)
    prompted = fit(name, options, out / "vp", method="vp", budget=100)
    assert default["accuracy"] >= 0.9
    assert prompted["steps"] > 0
    return default, prompted


def sent(*fits):
    return sum(results["images_sent"] + results["test_images_sent"] for results in fits)


ZERO_SHOT = {"api_key": KEY, "body": '{"inputs": "{image}", "parameters": {"candidate_labels": "{texts}"}}'}


@pytest.mark.parametrize(
    ("server", "options"),
    [
        pytest.param(servers.PlainServer(top_k=3, digits=2), {}, id="http truncated and rounded"),
        pytest.param(servers.PlainServer(label_only=True), {}, id="http label-only"),
        pytest.param(servers.RecipeServer(), {**ZERO_SHOT, "max_texts": 8}, id="http zero-shot"),
        pytest.param(servers.ChatServer(), {}, id="openai"),
        pytest.param(servers.RekognitionServer(), {}, id="aws-rekognition"),
        pytest.param(servers.SageMakerServer(), {}, id="aws-sagemaker"),
        pytest.param(servers.GoogleServer(), {}, id="google-vision"),
    ],
)
def test_fit(server, options, tmp_path):
    with server:
        fits = fit_twice(server.provider, {**server.options, **options}, tmp_path)
    assert server.images == sent(*fits)
    paid = server.provider == "google-vision"
    for results in fits:
        assert results["cost_usd"] == (pytest.approx(0.0015 * sent(results)) if paid else None)


@pytest.mark.parametrize(("package", "binary"), [("mlserver", False), ("kserve", False), ("kserve", True)])
def test_fit_through_a_real_server(package, binary, tmp_path):
    options = {"url": real_url(package), "model": "colours", "output": "logits", "binary": binary}
    fit_twice("kserve", options, tmp_path)


@pytest.mark.parametrize("kind", [servers.PlainServer, servers.GoogleServer])
def test_fit_counts_every_attempt_when_a_fifth_of_requests_fail(kind, tmp_path):
    # Throttling is left to the query layer's tests: it lowers the rate, and so takes most of a minute.
    with kind(faults=Faults(share=0.2, kinds=(500, "reset", "stall"), stall=0.05, seed=1)) as server:
        # With one request at a time, the seed alone decides which of them fail.
        results = fit(server.provider, server.options | {"concurrency": 1}, tmp_path, method="vp", budget=300)
    assert len(server.injected) >= 3
    assert results["steps"] > 0
    assert server.images == sent(results)
