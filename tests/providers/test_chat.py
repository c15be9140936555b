"""`openai`: only an answer is ever a score."""

import math

import pytest
import torch
from bbadapt_providers.chat_answers import ByName
from hypothesis import given, settings
from hypothesis import strategies as st

from blackbox_adapt import BbadaptError, ProviderError, TransientError, fit, load_provider
from blackbox_adapt.errors import UsageError
from tests import servers
from tests.clock import clock  # noqa: F401
from tests.servers import KEY, CannedServer, ChatServer, Response, model
from tests.servers.chat import completion
from tests.servers.fixtures import loopback_only  # noqa: F401

IMAGE = torch.from_numpy(servers.colour_images(1)[0][:1])
TEN = [f"a photo of a thing {n}" for n in range(1, 11)]
THIRTY = [f"a photo of a thing {n}" for n in range(1, 31)]


def connect(server, **options):
    return load_provider("openai", **{**server.options, **options})


def ask(reply, texts=TEN, **options):
    with CannedServer(reply) as server:
        return connect(server, model="m", **options).with_texts(texts).predict(IMAGE).scores[0]


def test_the_openai_key_goes_by_default_only_to_openai(monkeypatch):
    with pytest.raises(UsageError, match="OPENAI_API_KEY"):
        load_provider("openai", model="m")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert KEY in load_provider("openai", model="m").secrets
    with servers.ChatServer() as server, pytest.raises(ProviderError, match="401"):
        connect(server, api_key=None).with_texts(["a", "b"]).predict(IMAGE)
    assert "Authorization" not in server.last.headers


@pytest.mark.parametrize(
    ("reply", "chances"),
    [
        (completion({"B": 0.5, " B": 0.1, "A": 0.2, "a": 0.1, "The": 0.1}), {1: 0.2, 2: 0.6}),
        (completion({"I": 0.9, "B": 0.1}), {9: 0.9, 2: 0.1}),
        (completion("**", {"C": 0.7, "A": 0.3}, "**"), {3: 0.7, 1: 0.3}),
        (completion("A", ".", " a", " photo", finish="length"), {1: 0.9}),
        (completion(" Answer", ":", {" C": 0.6, " A": 0.3}, ""), {3: 0.6, 1: 0.3}),
        (completion("D", "<|im_end|>", said="D"), {4: 0.9}),
    ],
)
def test_answers_are_scored(reply, chances):
    assert ask(reply) == pytest.approx({TEN[n - 1]: math.log(chance) for n, chance in chances.items()})


@pytest.mark.parametrize(
    ("reply", "shown"),
    [
        (completion({"<think>": 0.99, "A": 0.001}, "\n", "Okay"), '"<think>".*reasons before'),
        (completion({"I": 0.9, "B": 0.05}, "'m", " sorry"), '"I", "\'m", " sorry"'),
        (completion({"Hmm": 0.9, "B": 0.01}, "</think>", "B", said="B"), '"Hmm"'),
        (completion("I", " cannot"), '" cannot"'),
        (completion("I", finish="length"), '"I"'),
        (completion("a"), '"a"'),
        (completion("A", " photo", " of"), '" photo"'),
        (completion("K"), '"K"'),
        (completion({"B": 0.1, "I": 0.9}), "temperature"),
        (completion("B", scored=False), "logprobs=false"),
        (completion("B", finish="content_filter"), "content filter"),
        (completion(finish="length"), "reasons before"),
        ({"choices": [{"message": {"content": None, "refusal": "No."}, "logprobs": None}]}, '"No.".*refused'),
        (Response({"error": {"code": "content_filter"}}, 400), "content_filter"),
    ],
)
def test_anything_else_is_the_images_failure_and_is_shown(reply, shown):
    with pytest.raises(ProviderError, match=shown):
        raise ask(reply)


def test_many_classes_are_numbered():
    texts = [*THIRTY[:29], "something red"]
    with ChatServer() as server:
        (scores,) = connect(server).with_texts(texts).predict(IMAGE).scores
    assert max(scores, key=scores.get) == texts[model.logits(IMAGE[0].numpy(), texts).argmax()]
    assert 5 < len(scores) < 20


def test_a_number_that_is_split_is_never_read_as_its_first_digit():
    with pytest.raises(UsageError, match=r"wrote 27 as the tokens \['2', '7'\].*logprobs=false"):
        ask(completion("2", "7"), THIRTY)
    digits = dict.fromkeys("312456789", 0.1)
    assert "splits numbers" in str(ask(completion(digits), THIRTY))
    # Too few tokens to tell, so the "2", which might stand for 27, is left out.
    assert ask(completion({"3": 0.5, "2": 0.4}), THIRTY).keys() == {THIRTY[2]}


PETS = [f"a photo of a {name}." for name in ("cat", "dog", "hot dog", "grade A+", "grade A-", "猫")]


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ("a photo of a dog.", 1),
        ("Dog", 1),
        ("**Hot dog**", 2),
        ("hot_dog", 2),
        ("It's a cat.", 0),
        ("- cat", 0),
        ("Cat. Note the whiskers.", 0),
        ("<think>A dog? No.</think>\ncat", 0),
        ("Grade A-", 4),
        ("猫。", 5),
        ("Cat. Or perhaps a dog.", None),
        ("cat or dog", None),
        ("not a cat", None),
        ("I cannot tell whether it is a cat.", None),
        ("<think>It is a cat", None),
        ("caterpillar", None),
        ("Grade A", None),
        ("a", None),
        ("", None),
    ],
)
def test_a_written_answer_is_read_by_name(said, expected):
    found = ask(completion(said, scored=False), PETS, logprobs="false")
    assert isinstance(found, ProviderError) if expected is None else found == PETS[expected]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(
        st.lists(st.sampled_from(["a", "photo", "of", "red", "fox"]), min_size=1, max_size=4).map(" ".join),
        min_size=2,
        max_size=5,
        unique=True,
    )
)
def test_a_text_written_out_in_any_case_is_its_own_class(texts):
    for text in texts:
        assert ByName(texts).read({"message": {"content": f"{text.upper()}."}}) == text


@pytest.mark.parametrize(
    ("url", "extra", "limits"),
    [
        ("https://api.openai.com/v1", {}, {"max_completion_tokens": 16}),
        ("https://eu.api.openai.com/v1", {}, {"max_completion_tokens": 16}),
        ("https://name.openai.azure.com/openai/v1", {}, {"max_completion_tokens": 16}),
        ("http://localhost:8000/v1", {}, {"max_tokens": 16}),
        ("http://localhost:8000/v1", {"max_completion_tokens": 99}, {"max_completion_tokens": 99}),
        ("http://localhost:8000/v1", {"max_tokens": None}, {}),
    ],
)
def test_each_host_gets_the_token_limit_that_it_knows(url, extra, limits):
    provider = load_provider("openai", url=url, model="m", api_key=KEY, extra=extra).with_texts(TEN)
    assert {name: value for name, value in provider._request(IMAGE[0]).items() if "max" in name} == limits


def test_errors_that_no_image_can_escape_name_the_fix():
    with ChatServer(refuses={"temperature"}) as server:
        with pytest.raises(UsageError, match=r"'temperature'.*null"):
            connect(server).with_texts(TEN).predict(IMAGE)
        assert connect(server, extra='{"temperature": null}').with_texts(TEN).predict(IMAGE).scores[0]
    with pytest.raises(ProviderError, match="credit") as caught:
        ask(Response({"error": {"type": "insufficient_quota"}}, 429))
    assert not isinstance(caught.value, TransientError)


def test_a_reply_has_its_cost_and_no_version():
    with ChatServer() as server:
        provider = connect(server, input_price=2, output_price=8).with_texts(TEN)
        reply = provider.predict(IMAGE)
    assert reply.cost == pytest.approx((2 * server.tokens[0] + 8 * server.tokens[1]) / 1e6)
    assert reply.cost < provider.info.price
    assert reply.version is None


def fit_colours(provider, **options):
    return fit(provider, servers.colour_images(20), encoder="none", size=16, **options).results


@pytest.mark.usefixtures("clock")
def test_a_model_that_never_answers_stops_a_fit_within_a_few_images():
    # On a real clock, a slow first reply would let more requests start.
    with CannedServer(completion("<think>", "Okay")) as server, pytest.raises(BbadaptError, match="<think>"):
        fit_colours(connect(server, model="m"), budget=500)
    assert server.images <= 8


def test_a_fit_is_billed_by_usage_and_stays_within_its_cap():
    with ChatServer() as server:
        results = fit_colours(connect(server, input_price=2, output_price=8, image_tokens=255), max_cost=0.05)
    assert results["cost_usd"] == pytest.approx((2 * server.tokens[0] + 8 * server.tokens[1]) / 1e6)
    assert results["cost_usd"] <= 0.05
    assert results["price_usd"] == pytest.approx(results["cost_usd"] / server.images)


def test_extra_takes_a_key_from_the_environment(monkeypatch):
    monkeypatch.setenv("TENANT_KEY", "tenant-0123456789")
    with ChatServer() as server:
        provider = connect(server, extra={"user": "{env:TENANT_KEY}"}).with_texts(TEN)
        provider.predict(IMAGE)
    assert server.last.json()["user"] == "tenant-0123456789"
    assert "tenant-0123456789" not in str(provider.info.identity)
