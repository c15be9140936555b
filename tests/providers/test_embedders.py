"""The hosted CLIP-like models: `embeddings`, `aws-bedrock` and `google-vertex`."""

import numpy as np
import pytest
import torch

from blackbox_adapt import ProviderError, TransientError, load_provider
from blackbox_adapt.errors import UsageError
from tests.servers import CannedServer, colour_images
from tests.servers.embedders import BedrockServer, EmbeddingServer, VertexServer, scores
from tests.servers.fixtures import loopback_only  # noqa: F401
from tests.tiny_models import save_clip

IMAGES = torch.from_numpy(colour_images(1)[0])
IMAGE = IMAGES[:1]
TEXTS = ["a red wall", "a green wall", "a blue wall"]
TRUTH = scores(IMAGE[0].numpy(), TEXTS)


@pytest.fixture
def server(request):
    with getattr(request, "param", EmbeddingServer)() as running:
        yield running


def bind(server, texts=TEXTS, **options):
    return load_provider(server.provider, **server.options | options).with_texts(texts)


def run_errands(provider, fresh=False):
    while errands := provider.errands(fresh=fresh):
        fresh = False
        for errand in errands:
            errand.run()


@pytest.mark.parametrize("server", [EmbeddingServer, BedrockServer, VertexServer], indirect=True)
def test_each_text_is_embedded_once_and_not_before_an_image_needs_it(server):
    first = bind(server)
    assert first.errands()
    assert server.requests == 0
    for provider in (first, bind(server), bind(server, [*TEXTS, "a white wall"])):
        assert provider.predict(IMAGE)[0, :3].numpy() == pytest.approx(TRUTH, abs=1e-3)
    assert sorted(text for text in server.texts if "wall" in text) == sorted([*TEXTS, "a white wall"])
    assert not bind(server).errands()


@pytest.mark.parametrize("why", ["fresh", "old", "new text"])
def test_texts_of_one_model_never_meet_images_of_another(server, why, monkeypatch):
    bind(server).predict(IMAGE)
    server.shift = 3
    if why == "old":
        monkeypatch.setattr("bbadapt_providers.hosted_texts.TRUSTED_FOR", -1)
    provider = bind(server, TEXTS + ["a white wall"] * (why == "new text"))
    run_errands(provider, fresh=why == "fresh")
    assert provider.predict(IMAGE)[0, :3].numpy() == pytest.approx(TRUTH, abs=1e-3)


def test_checking_an_unchanged_model_costs_one_letter(server):
    bind(server).predict(IMAGE)
    server.texts.clear()
    run_errands(bind(server), fresh=True)
    assert server.texts == ["a"]


def test_damaged_vectors_are_embedded_again(private_cache):
    with EmbeddingServer() as server:
        bind(server).predict(IMAGE)
        for file in private_cache.glob("derived/texts-*/*"):
            file.write_bytes(b"damaged")
        assert bind(server).predict(IMAGE)[0].numpy() == pytest.approx(TRUTH, abs=1e-3)


def test_classes_that_get_one_vector_are_refused_before_an_image_is_sent(server):
    server.context = 12
    texts = {"apple": "a close-up of an apple", "plum": "a close-up of a plum", "sky": "a blue sky"}
    provider = bind(server, list(texts.values()))
    provider.check_classes(texts)
    with pytest.raises(UsageError, match="classes 'apple', 'plum' share the text"):
        run_errands(provider)
    assert server.images == 0


def test_a_server_whose_batches_change_a_texts_vector_is_refused():
    with EmbeddingServer() as server, pytest.raises(UsageError, match="-o text_model"):
        answer = server.answer
        server.answer = lambda request: (
            setattr(server, "shift", len(request.json()["input"])) or answer(request)
        )
        bind(server).predict(IMAGE)
    assert server.images == 0


def test_text_model_gives_local_clips_scores(tmp_path):
    local = load_provider("local-clip", model=save_clip(tmp_path, "Siglip"), device="cpu").with_texts(TEXTS)
    data = [{"embedding": row} for row in local._model.runner(IMAGES).tolist()]
    with CannedServer({"data": data}) as server:
        hosted = load_provider("embeddings", url=server.url, text_model=str(tmp_path), logit_scale=np.exp(3))
        found = hosted.with_texts(TEXTS).predict(IMAGES)
    torch.testing.assert_close(found, local.predict(IMAGES))
    assert server.requests == 1


def test_a_vector_of_zeros_fails_its_image_alone():
    with EmbeddingServer() as server:
        run_errands(provider := bind(server))
        server.answer = lambda request: {"data": [{"embedding": [value] * 8} for value in (1, 0)]}
        good, bad = provider.predict(IMAGES[:2])
    assert (len(good), type(bad)) == (3, ProviderError)


@pytest.mark.parametrize(
    "reply",
    ["Model is loading", {"data": []}, {"data": [{"embedding": "AAAA"}]}, {"data": [{"embedding": [1]}]}],
)
def test_a_reply_without_vectors_is_shown_and_not_stored(reply, private_cache):
    with CannedServer(reply) as server, pytest.raises(ProviderError, match=r"Expected .*vector"):
        load_provider("embeddings", url=server.url).with_texts(TEXTS).predict(IMAGE)
    assert not list(private_cache.glob("derived/*"))


def test_vertex_renews_a_token_that_expires_or_is_revoked():
    with VertexServer() as server:
        (provider := bind(server)).predict(IMAGE)
        assert server.issued == 1
        server.issued, server.lifetime = 5, 0
        with pytest.raises(TransientError, match="401") as caught:
            provider.predict(IMAGE)
        assert "dummy-access-token" not in str(caught.value)
        for issued in (6, 7):
            assert provider.predict(IMAGE)[0].numpy() == pytest.approx(TRUTH, abs=1e-3)
            assert server.issued == issued


def test_vertex_survives_a_refusal_that_arrives_after_the_renewal():
    with VertexServer() as server:
        (provider := bind(server)).predict(IMAGE)
        with pytest.raises(TransientError), provider._login.headers():
            server.issued += 1
            with pytest.raises(TransientError):
                provider.predict(IMAGE)
            provider.predict(IMAGE)
            raise ProviderError("The slow request with the old token.", status=401)


def test_vertex_keeps_the_default_login_for_google_and_looks_for_it_late(monkeypatch):
    monkeypatch.setattr("google.auth.default", lambda **_: pytest.fail("looked up"))
    provider = load_provider("google-vertex", project="p", region="europe-west4").with_texts(TEXTS)
    assert provider.info.host == "europe-west4-aiplatform.googleapis.com"
    assert sum(errand.cost for errand in provider.errands()) == pytest.approx(34 * 0.0002 / 1000)
    with pytest.raises(UsageError, match="only to googleapis"):
        load_provider("google-vertex", project="p", endpoint_url="http://127.0.0.1:9")
    with pytest.raises(UsageError, match="service account") as caught:
        load_provider("google-vertex", project="p", key_file='{"private_key": "pasted"}')
    assert "pasted" not in str(caught.value)
