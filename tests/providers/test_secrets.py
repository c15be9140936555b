"""A key is never printed or stored, wherever the user put it and however a server echoes it."""

import html
import json
from urllib.parse import quote, quote_plus

import pytest
import torch

from blackbox_adapt import Adapter, BbadaptError, ProviderError, fit, load_provider
from blackbox_adapt.core.secrets import credentials_in, redact
from blackbox_adapt.errors import UsageError
from blackbox_adapt.query.layer import QueryLayer
from blackbox_adapt.query.meter import Meter
from tests.servers import CannedServer, RecipeServer, Response, colour_images
from tests.servers.fixtures import loopback_only  # noqa: F401
from tests.servers.unruly import UnrulyServer

KEY = 'Zq8/x+T3"k&9w=='
PLAIN_KEY = "Zq8xT3k9wLm4Rb7Vn2Hs"
TRAIN = colour_images(3, size=16)
SPELLINGS = {
    "JSON": lambda key: json.dumps(key)[1:-1].replace("/", "\\/"),
    "JSON twice": lambda key: json.dumps(json.dumps(key).replace("/", "\\/"))[3:-3],
    "JSON escapes": lambda key: "".join(c if c.isalnum() else f"\\u{ord(c):04X}" for c in key),
    "percent": lambda key: quote(key, safe=""),
    "percent twice": lambda key: quote(quote_plus(key)).lower(),
    "HTML": html.escape,
}


def stored(*folders):
    return b"".join(path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file())


def fitted(server, out, **options):
    provider = load_provider("http", **server.options | options)
    return fit(provider, TRAIN, method="none", encoder="none", size=16, budget=50, out=out)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_an_echoed_key_is_blanked_however_it_is_spelled(spelling):
    echo = SPELLINGS[spelling](KEY)
    assert redact(f"bad key {echo}!", [KEY]) == "bad key ***!"
    with (
        CannedServer(Response(f"bad key {echo}".encode(), 401)) as server,
        pytest.raises(ProviderError) as caught,
    ):
        load_provider("http", url=server.url, api_key=KEY).predict(torch.from_numpy(TRAIN[0][:1]))
    assert "bad key ***." in str(caught.value)


def test_a_short_secret_is_blanked_and_the_same_word_in_another_case_is_not():
    assert redact("EMPTY, a%2Fb: an empty body", ["EMPTY", "a/b"]) == "***, ***: an empty body"


def test_a_key_in_a_good_reply_is_not_stored(tmp_path, private_cache):
    with UnrulyServer() as server:
        answer = server.answer
        server.answer = lambda request: {
            "scores": [*answer(request), {"label": request.headers["Authorization"], "score": 0.0}],
            "version": f"v1 for {quote(KEY)}",
        }
        adapter = fitted(server, tmp_path, api_key=KEY, scores_path="scores", version_path="version")
        assert adapter.evaluate(colour_images(2, seed=1, size=16))["accuracy"] == 1
    assert b"Zq8" not in stored(tmp_path, private_cache)


@pytest.mark.parametrize("place", ["body", "url"])
def test_a_key_that_is_written_out_is_sent_but_withheld(place, tmp_path, private_cache):
    with UnrulyServer(batch=2) as server:
        given = {"body": json.dumps({"images": ["{image}"], "auth": {"api_key": PLAIN_KEY}})}
        given = given if place == "body" else {"url": f"{server.url}/{PLAIN_KEY}/classify"}
        fitted(server, tmp_path, **given)
        assert PLAIN_KEY in server.last.path + server.last.body.decode()
        adapter = Adapter.load(tmp_path)
        with pytest.raises(BbadaptError, match=f"does not store its provider's {place}"):
            adapter.predict(TRAIN[0])
        adapter.connect(options=given)
        assert adapter.predict(TRAIN[0])[0].label == TRAIN[1][0]
    assert PLAIN_KEY.encode() not in stored(tmp_path, private_cache)


def test_replies_that_were_cached_under_a_written_out_key_are_still_found():
    with RecipeServer() as server:
        options = {"url": f"{server.url}/v1/models/m:predict", "results_path": "predictions"}
        options["body"] = {"instances": [{"b64": "{image}"}], "token": PLAIN_KEY}
        now = load_provider("http", **options)
        earlier = type(now)(now.Options(**options))
        assert PLAIN_KEY in json.dumps(earlier.info.identity)
        assert PLAIN_KEY not in json.dumps(now.info.identity)
        pixels = torch.from_numpy(TRAIN[0])
        with QueryLayer(earlier, Meter(price=None)) as layer:
            layer.ask(pixels)
        with QueryLayer(now, Meter(price=None)) as layer:
            assert layer.cached(pixels).all()


def test_placeholders_are_filled_from_the_environment_and_need_not_be_given_again(
    tmp_path, private_cache, monkeypatch
):
    monkeypatch.setenv("MY_KEY", KEY)
    with UnrulyServer(batch=2) as server:
        url = f"{server.url}/{{env:MY_KEY}}/go?key={{env:MY_KEY}}"
        fitted(server, tmp_path, url=url, body='{"images": ["{image}"], "key": "{env:MY_KEY}"}')
        assert server.last.json()["key"] == KEY
        assert server.last.path == f"/{quote(KEY, safe='')}/go?key={quote(KEY, safe='')}"
        monkeypatch.setenv("MY_KEY", "a-rotated-key")
        assert Adapter.load(tmp_path).evaluate(colour_images(1, seed=1, size=16))["accuracy"] == 1
        assert server.last.json()["key"] == "a-rotated-key"
    assert b"Zq8" not in stored(tmp_path, private_cache)


def test_a_placeholder_that_is_no_key_may_choose_the_model_and_never_the_host(monkeypatch):
    def identity(deployment):
        monkeypatch.setenv("DEPLOYMENT", deployment)
        return load_provider("http", url="http://127.0.0.1/{env:DEPLOYMENT}").info.identity

    assert identity("blue") != identity("green")
    with pytest.raises(UsageError, match="only in the path"):
        load_provider("http", url="http://{env:DEPLOYMENT}/classify")
    with pytest.raises(UsageError, match="NOT_SET is not set"):
        load_provider("http", url="http://127.0.0.1/{env:NOT_SET}")


@pytest.mark.parametrize(
    ("options", "found"),
    [
        ({"extra": {"user": "sk-proj-abcdefghijklmnop"}}, ["sk-proj-abcdefghijklmnop"]),
        ({"body": {"password": "hunter2"}}, ["hunter2"]),
        ({"body": {"header": "Bearer abcdefgh"}}, ["abcdefgh"]),
        ({"token": "dummy-0123456789"}, ["dummy-0123456789"]),
        ({"body": {"who": "exported-value"}}, ["exported-value"]),
        ({"url": "https://h/key/abc12345/predict"}, ["abc12345"]),
        ({"url": "https://h/hooks/3f9a1c7e5b2d4f60a8c1e7b93d5f2a46"}, ["3f9a1c7e5b2d4f60a8c1e7b93d5f2a46"]),
        ({"url": "https://h/models/m/versions/3f9a1c7e5b2d4f60a8c1e7b93d5f2a46/outputs"}, []),
        ({"url": "https://h/prediction/6a1f0e52-9c3b-4d7e-8f21-0b5c9d3e7a44/classify"}, []),
        ({"url": "https://h/predictions/efficientnetb0imagenet1k/keypoint-rcnn-r50"}, []),
        ({"body": {"key": "image", "output_key": "predictions", "eos_token": "<|endoftext|>"}}, []),
        ({"api_key_header": "Prediction-Key", "headers_env": {"X-Key": "MY_TEAM_KEY"}}, []),
        ({"revision": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed", "extra": {"max_tokens": 1}}, []),
    ],
)
def test_what_counts_as_a_credential(options, found, monkeypatch):
    monkeypatch.setenv("SOME_SERVICE_TOKEN", "exported-value")
    assert credentials_in(options) == found
