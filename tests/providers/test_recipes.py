"""The commands of docs/providers.md, run as they are written but against loopback servers."""

import re
import shlex
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from blackbox_adapt import load_provider
from blackbox_adapt.cli import main
from blackbox_adapt.query.layer import QueryLayer
from blackbox_adapt.query.meter import Meter
from blackbox_adapt.testing import images_needed
from tests import servers
from tests.servers import KEY, LABELS, colour_images, embedders, model
from tests.servers.fixtures import loopback_only, real_url  # noqa: F401

TEXTS = ["a red wall", "a green wall", "a blue wall"]


def _recipes():
    page = (
        (Path(__file__).parents[2] / "docs" / "providers.md").read_text().partition("## Local providers")[0]
    )
    sections = re.split(r"^#+ (.*)\n", page, flags=re.MULTILINE)[1:]
    return {
        heading.strip("`"): shlex.split(command.replace("\\\n", ""))[3:]
        for heading, text in zip(sections[::2], sections[1::2], strict=True)
        for command in re.findall(r"```sh\n(bbadapt providers check .*?)```", text, re.DOTALL)
    }


def _real(package):
    return lambda: nullcontext(SimpleNamespace(url=real_url(package)))


def _zero_shot(image):
    return model.probabilities(image, TEXTS)


def _cosines(image):
    return embedders.scores(image, TEXTS)


def _chat(image):
    return np.log(0.9 * _zero_shot(image))


def _best(image):
    return np.eye(len(TEXTS))[_zero_shot(image).argmax()]


RECIPES = _recipes()
_CURRENT_GPT = partial(servers.ChatServer, refuses={"max_tokens", "temperature"}, most_logprobs=5)
# The server, the scores that it should give, and the version that it reports.
SERVICES = {
    "http": (servers.PlainServer, model.probabilities, None),
    "Hugging Face classification": (servers.RecipeServer, model.probabilities, None),
    "Hugging Face zero-shot": (servers.RecipeServer, _zero_shot, None),
    "TorchServe": (servers.RecipeServer, model.probabilities, None),
    "TensorFlow Serving": (servers.RecipeServer, model.probabilities, None),
    "Azure Custom Vision": (servers.RecipeServer, model.probabilities, "iteration-7"),
    "Clarifai": (servers.RecipeServer, model.confidences, "aa7f"),
    "MLServer": (_real("mlserver"), model.logits, "v1"),
    "Triton": (_real("triton"), model.logits, "1"),
    "A KServe fleet": (_real("kserve"), model.logits, None),
    "aws-rekognition": (servers.RekognitionServer, model.confidences, "3.0"),
    "aws-sagemaker": (servers.SageMakerServer, model.probabilities, "blue"),
    "google-vision": (lambda: servers.GoogleServer(floor=0), model.confidences, None),
    "openai": (servers.ChatServer, _chat, None),
    "Models without log probabilities": (partial(servers.ChatServer, refuses={"logprobs"}), _best, None),
    "OpenAI": (_CURRENT_GPT, _chat, None),
    "Azure OpenAI": (partial(_CURRENT_GPT, most_logprobs=0), _best, None),
    "Infinity": (embedders.EmbeddingServer, _cosines, None),
    "vLLM embeddings": (embedders.EmbeddingServer, _cosines, None),
    "Cohere": (embedders.EmbeddingServer, _cosines, None),
    "Jina": (embedders.EmbeddingServer, _cosines, None),
    "aws-bedrock": (embedders.BedrockServer, _cosines, None),
    "google-vertex": (embedders.VertexServer, _cosines, None),
}


def test_every_recipe_has_a_server():
    assert RECIPES.keys() == SERVICES.keys()


@pytest.mark.parametrize("heading", RECIPES)
def test_recipe_passes_the_check_and_reads_the_true_scores(heading, monkeypatch):
    make_server, truth, version = SERVICES[heading]
    if heading == "Triton" and sys.platform != "linux":
        pytest.skip("Triton is built for Linux")
    name, *words = RECIPES[heading]
    assert set(words[::2]) == {"-o"}
    options = dict(word.replace("MODEL", "colours").split("=", 1) for word in words[1::2])
    # The imitation does not serve SigLIP. test_infinity.py runs that command whole.
    options.pop("text_model", None)
    if "api_key_env" in options:
        monkeypatch.setenv(options["api_key_env"], KEY)
    with make_server() as server:
        if "url" in options:
            options["url"] = re.sub(r"https?://[^/]+", server.url, options["url"])
        elif name in ("openai", "google-vertex"):
            options |= server.options
        else:
            options["endpoint_url"] = server.url
        provider = load_provider(name, **options)
        assert provider.info.host == server.url.removeprefix("http://")
        assert getattr(server, "requests", 0) == 0

        # Waiting for Vertex's quota would take the check six seconds.
        monkeypatch.setattr("blackbox_adapt.testing.time", SimpleNamespace(sleep=lambda seconds: None))
        pairs = [f"--option={key}={value}" for key, value in options.items()]
        result = CliRunner().invoke(main, ["providers", "check", name, *pairs, "--yes"])
        assert result.exit_code == 0, result.output
        if isinstance(server, servers.Server):
            assert server.images == images_needed(provider.info)

        labels = TEXTS if provider.scores_text else LABELS
        provider = provider.with_texts(TEXTS) if provider.scores_text else provider
        images = colour_images(1)[0]
        with QueryLayer(provider, Meter(price=None), rate=1000) as layer:
            replies = layer.ask(torch.from_numpy(images))
            assert layer.version == version
    for image, reply in zip(images, replies, strict=True):
        scores = reply if isinstance(reply, dict) else dict(zip(labels, reply.tolist(), strict=True))
        listed = 5 if heading == "TorchServe" else 1 if truth is _best else None
        expected = model.ranked(truth(image), labels)[:listed]
        assert scores == pytest.approx(dict(expected), abs=0.12 if heading == "OpenAI" else 1e-4)
