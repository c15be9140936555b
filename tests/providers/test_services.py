"""What is particular to each remote provider."""

import io
import json

import numpy as np
import pytest
import torch
from PIL import Image

from blackbox_adapt import ProviderError, TransientError, load_provider
from blackbox_adapt.errors import UsageError
from blackbox_adapt.query.layer import QueryLayer
from blackbox_adapt.query.meter import Meter
from tests import servers
from tests.servers import CannedServer, aws, model
from tests.servers.fixtures import loopback_only, real_url  # noqa: F401

IMAGES = torch.from_numpy(servers.colour_images(1)[0])
IMAGE = IMAGES[:1]


def noise(count, size):
    return torch.randint(
        256, (count, size, size, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
    )


def connect(server, **options):
    return load_provider(server.provider, **{**server.options, **options})


def test_uploads_are_lossless():
    with servers.PlainServer() as server:
        connect(server).predict(noise(1, 33))
    assert np.array_equal(Image.open(io.BytesIO(server.last.body)), noise(1, 33)[0])


@pytest.mark.parametrize(
    ("reply", "options", "expected"),
    [
        ({"cat": 75, "dog": 25}, {"scale": "100"}, {"cat": 0.75, "dog": 0.25}),
        ([{"label": 7, "score": 0.5}, {"label": 7, "score": 0.25}], {}, {"7": 0.5}),
        ({"label": "cat", "score": 0.5}, {}, {"cat": 0.5}),
        ([[0.25, 0.75]], {"results_path": "@"}, [0.25, 0.75]),
        ({"out": {"cat": 1}}, {"scores_path": "out"}, {"cat": 1}),
        ({"top": 3}, {"labels_path": "top"}, ["3"]),
        ("cat", {}, ["cat"]),
        ([], {}, {}),
        ({}, {}, {}),
    ],
)
def test_http_reads(reply, options, expected):
    with CannedServer(reply) as server:
        assert connect(server, **options).predict(IMAGE).scores == [expected]


@pytest.mark.parametrize(
    ("reply", "options"),
    [
        ({"error": "overloaded"}, {}),
        (None, {}),
        ({"cat": True}, {}),
        ({"cat": 1}, {"scores_path": "typo"}),
        ({"cat": 1}, {"results_path": "typo"}),
        ({"a": ["x", "y"], "b": [1]}, {"labels_path": "a", "scores_path": "b"}),
    ],
)
def test_http_shows_a_reply_that_it_cannot_read(reply, options):
    with CannedServer(reply) as server, pytest.raises(ProviderError, match="scores_path") as caught:
        connect(server, **options).predict(IMAGE)
    assert json.dumps(reply) in str(caught.value)


def test_http_fails_one_image_of_a_batch():
    with CannedServer([{"p": [0.5, 0.5]}, {"error": "blurred"}]) as server:
        options = {
            "body": ["{image}"],
            "batch": 2,
            "results_path": "@",
            "scores_path": "p",
            "error_path": "error",
        }
        good, bad = connect(server, **options).predict(IMAGES[:2]).scores
    assert good == [0.5, 0.5]
    assert isinstance(bad, ProviderError)
    assert "blurred" in str(bad)


def test_http_batches_stay_within_max_bytes():
    with servers.RecipeServer() as server:
        options = {"body": {"instances": [{"b64": "{image}"}]}, "results_path": "predictions", "batch": 8}
        provider = connect(server, url=f"{server.url}/v1/models/m:predict", max_bytes=60_000, **options)
        with QueryLayer(provider, Meter(price=None)) as layer:
            assert layer.ask(noise(6, 80)).shape == (6, 12)
    assert server.requests == 3


def test_texts_are_bound_to_a_copy():
    assert not load_provider("http", url="http://127.0.0.1").scores_text
    provider = load_provider("http", url="http://127.0.0.1", body='{"i": "{image}", "t": "{texts}"}')
    one, other = provider.with_texts(["a", "b"]), provider.with_texts(["a", "c"])
    assert (provider.info.labels, one.info.labels, provider.max_texts) == (None, ["a", "b"], 64)
    assert one.info.identity != other.info.identity
    with pytest.raises(UsageError, match="with_texts"):
        provider.predict(IMAGE)


def test_rekognition_options():
    with servers.RekognitionServer() as server:
        assert connect(server, include="red, blue").predict(IMAGE).scores[0].keys() == {"red", "blue"}
        assert connect(server, min_confidence=100).predict(IMAGE).scores == [{}]
        (custom,) = connect(server, project_version_arn=aws.PROJECT).predict(IMAGE).scores
        assert custom == pytest.approx(dict(model.ranked(model.confidences(IMAGE[0].numpy()))))
        with pytest.raises(ProviderError, match="Start the model"):
            connect(server, project_version_arn=aws.PROJECT + "0").predict(IMAGE)
        slow = connect(server, region="eu-north-1")
        with pytest.raises(ProviderError, match="Lower --size"):
            slow.predict(noise(1, 1400))
        server.answer = lambda request: {}
        assert slow.predict(IMAGE).scores == [{}]
    assert (slow.info.rate, slow.info.price, server.requests) == (5, None, 5)


def test_aws_is_built_without_credentials_and_names_its_true_host(monkeypatch):
    monkeypatch.setattr("botocore.session.Session.get_credentials", lambda _: pytest.fail("looked up"))
    with pytest.raises(UsageError, match="-o region"):
        load_provider("aws-rekognition")
    assert (
        load_provider("aws-rekognition", region="eu-west-1").info.host
        == "rekognition.eu-west-1.amazonaws.com"
    )
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    assert load_provider("aws-sagemaker", region="eu-west-1", endpoint="a").info.host == "127.0.0.1:9"


@pytest.mark.parametrize(("status", "transient"), [(0, True), (400, False), (503, True)])
def test_sagemaker_judges_by_the_containers_status(status, transient):
    with servers.SageMakerServer() as server, pytest.raises(ProviderError) as caught:
        server.answer = lambda request: aws.error("ModelError", 424, OriginalStatusCode=status)
        connect(server).predict(IMAGE)
    assert isinstance(caught.value, TransientError) == transient


def test_google_items_fail_alone_and_may_be_empty():
    with servers.GoogleServer(floor=1) as server:
        server.item_errors = [14, 3]
        busy, bad, empty = connect(server).predict(IMAGES)
    assert (type(busy), type(bad), empty) == (TransientError, ProviderError, {})


def test_google_batches_are_packed_by_bytes():
    with servers.GoogleServer() as server, QueryLayer(connect(server), Meter(price=None), rate=1000) as layer:
        assert len(layer.ask(noise(10, 512))) == 10
    assert (server.images, server.requests) == (10, 2)


def test_google_default_credentials_stay_with_google(monkeypatch):
    monkeypatch.setattr("google.auth.default", lambda **_: pytest.fail("looked up"))
    assert load_provider("google-vision").info.host == "vision.googleapis.com"
    with servers.GoogleServer() as server, pytest.raises(ProviderError, match="403"):
        connect(server, api_key=None).predict(IMAGE)
    assert "Authorization" not in server.last.headers
