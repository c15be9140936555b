"""What every remote provider promises about failures and secrets."""

import gzip
import json
import traceback
from base64 import b64encode

import pytest
import torch
from bbadapt_providers import transport

from blackbox_adapt import ProviderError, TransientError, load_provider
from blackbox_adapt.errors import Unreachable, UsageError
from tests import servers
from tests.servers import KEY, CannedServer, Faults, PlainServer, Response
from tests.servers.fixtures import loopback_only  # noqa: F401

IMAGE = torch.from_numpy(servers.colour_images(1)[0][:1])


class KServeStub(PlainServer):
    provider = "kserve"

    @property
    def options(self):
        return {"url": self.url, "model": "colours"}


@pytest.fixture(
    params=[
        PlainServer,
        KServeStub,
        servers.ChatServer,
        servers.RekognitionServer,
        servers.SageMakerServer,
        servers.GoogleServer,
    ],
    ids=lambda kind: kind.provider,
)
def server(request):
    with request.param() as server:
        yield server


def connect(server, **options):
    provider = load_provider(server.provider, **{**server.options, **options})
    return provider.with_texts(["red", "blue"]) if provider.scores_text else provider


def failure(provider):
    with pytest.raises(ProviderError) as caught:
        provider.predict(IMAGE)
    return caught.value


def test_failures_are_classified_and_never_resent(server):
    provider = connect(server)
    cases = [(429, True, "HTTP 4"), (500, True, "HTTP"), (503, True, "503"), ("reset", True, "connection")]
    cases += [(401, False, "401"), ("html", False, "HTML")]
    for sent, (fault, transient, words) in enumerate(cases, 1):
        server.faults = Faults(1, (fault,), retry_after="7")
        error = failure(provider)
        assert (isinstance(error, TransientError), server.requests) == (transient, sent), fault
        assert words in str(error)
        assert getattr(error, "retry_after", None) == (7 if fault == 429 else None)


def test_a_stall_times_out(server):
    server.faults = Faults(1, ("stall",), stall=30)
    error = failure(connect(server, timeout="0.1"))
    assert isinstance(error, TransientError)
    assert "timeout" in str(error)


def test_trickled_headers_time_out(server):
    server.answer = lambda request: Response(b"", trickle=0.02)
    error = failure(connect(server, timeout="0.2"))
    assert isinstance(error, TransientError)
    assert "timeout" in str(error)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "0.25"}, 0.25),
        ({"retry-after-ms": "1500", "retry-after": "2"}, 1.5),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"retry-after-ms": "nan", "retry-after": "-3"}, None),
        ({"retry-after": "soon"}, None),
    ],
)
def test_every_way_of_asking_for_a_wait_is_read(headers, seconds):
    with CannedServer(Response({}, 429, headers)) as server:
        assert failure(connect(server)).retry_after == seconds


def test_only_a_connection_that_was_never_made_is_unreachable():
    with CannedServer(Response(b"upstream connect error: Connection refused", 503)) as server:
        provider = connect(server)
        assert not isinstance(failure(provider), Unreachable)
    assert isinstance(failure(connect(server)), Unreachable)


@pytest.mark.parametrize(
    ("error", "status"),
    [("blurred", None), ("Model is deploying, try again", 503), ({"code": 429}, 429), ("TIMEOUT", 503)],
)
def test_an_error_found_by_error_path_may_be_transient(error, status):
    with CannedServer({"error": error}) as server:
        (reply,) = connect(server, error_path="error").predict(IMAGE).scores
    assert (isinstance(reply, TransientError), reply.status) == (status is not None, status)


def test_redirects_are_not_followed(server):
    with PlainServer() as elsewhere:
        server.answer = lambda request: Response(b"", 307, {"Location": elsewhere.url})
        assert "redirect" in str(failure(connect(server)))
        assert elsewhere.requests == 0


def test_a_reply_is_capped_after_decompression(server, monkeypatch):
    monkeypatch.setattr(transport, "MAX_REPLY_BYTES", 2**20)
    server.answer = lambda request: Response(
        gzip.compress(bytes(2**21)), headers={"Content-Encoding": "gzip"}
    )
    error = failure(connect(server))
    assert "larger than 1 MiB" in str(error)
    assert not isinstance(error, TransientError)


def test_netrc_is_ignored(server, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login dummy password dummy")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    server.faults = Faults(1, (500,))
    failure(connect(server))
    assert "Basic" not in server.last.headers.get("Authorization", "")


def test_secrets_in_a_url_are_sent_but_never_kept():
    with CannedServer(Response({"error": "bad: s3cret/word, query-key-123"}, 403)) as server:
        url = server.url.replace("//", "//someone:s3cret%2Fword@") + "/v1?key=query-key-123&v=3"
        provider = load_provider("http", url=url)
        refused = failure(provider)
        assert server.last.path == "/v1?key=query-key-123&v=3"
        assert server.last.headers["Authorization"] == f"Basic {b64encode(b'someone:s3cret/word').decode()}"
        server.faults = Faults(1, ("reset",))
        errors = "".join(traceback.format_exception(refused) + traceback.format_exception(failure(provider)))
    assert "HTTP 403" in errors
    kept = json.dumps([provider.spec.options, provider.info.identity, provider.info.host]) + errors
    assert not [secret for secret in ("someone", "s3cret", "query-key") if secret in kept]
    with pytest.raises(UsageError, match="give the whole URL again"):
        load_provider("http", **provider.spec.options)


def test_identity_follows_what_may_choose_the_model(monkeypatch):
    def identity(url="http://127.0.0.1/a", **options):
        return load_provider("http", url=url, **options).info.identity

    assert identity() == identity("http://u:p@127.0.0.1/a", api_key=KEY, timeout=3, concurrency=2)
    assert identity("http://127.0.0.1/a?model=1") != identity("http://127.0.0.1/a?model=2")
    assert identity() != identity(scores_path="scores") != identity(kind="logits")
    monkeypatch.setenv("WHICH", "first-model")
    first = identity(headers_env='{"X-Model": "WHICH"}')
    monkeypatch.setenv("WHICH", "second-model")
    assert first != identity(headers_env={"X-Model": "WHICH"})
    assert "first-model" not in json.dumps(first)


def test_keys_from_the_environment_are_secret_and_survive_a_reload(monkeypatch):
    monkeypatch.setenv("MY_KEY", f"{KEY}\n")
    monkeypatch.setenv("MY_TEAM", "team-token")
    # The key lies across the point where a long body is cut.
    with CannedServer(Response(b"x" * 390 + KEY.encode(), 401)) as server:
        first = load_provider(
            "http", url=server.url, api_key_env="MY_KEY", headers_env='{"X-Team": "MY_TEAM"}'
        )
        provider = load_provider("http", **json.loads(json.dumps(first.spec.options)))
        assert KEY[:6] not in str(failure(provider))
    assert (server.last.headers["Authorization"], server.last.headers["X-Team"]) == (
        f"Bearer {KEY}",
        "team-token",
    )
    assert {KEY, "team-token"} <= set(provider.secrets)
    assert provider.info.identity == first.info.identity


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"url": "127.0.0.1/hunter2"}, "write it as http"),
        ({"url": "http://me:hunter2/x@127.0.0.1"}, "write it as http"),
        ({"api_key_env": "hf_hunter2"}, "api_key_env"),
        ({"api_key_env": "NOT_SET_ANYWHERE"}, "NOT_SET_ANYWHERE is not set"),
        ({"api_key": "hunter2\nmore"}, "line break"),
        ({"headers_env": '{"X-Key": "hunter2"}'}, "headers_env"),
        ({"body": "{hunter2"}, "body"),
        ({"body": "{}"}, "where the image goes"),
        ({"body": '["{image}"]', "field": "a"}, "not both"),
        ({"batch": "2"}, "results_path"),
        ({"scores_path": "a[["}, "JMESPath"),
    ],
)
def test_bad_options_are_named_and_not_repeated(options, message):
    with pytest.raises(UsageError, match=message) as caught:
        load_provider("http", **{"url": "http://127.0.0.1", **options})
    assert "hunter2" not in str(caught.value)
