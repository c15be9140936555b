"""A Predictor goes to another process with any built-in provider and any encoder."""

import copy
import pickle
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch

from blackbox_adapt import fit, load_provider
from tests import servers
from tests.servers import KEY, colour_images
from tests.servers.fixtures import loopback_only  # noqa: F401
from tests.tiny_models import save_classifier, save_clip, save_vit

TRAIN, NEW = colour_images(2), colour_images(1, seed=1)[0]
ZERO_SHOT = {"body": '{"inputs": "{image}", "parameters": {"candidate_labels": "{texts}"}}', "max_texts": 4}


def test_predictors_answer_the_same_after_pickling(tmp_path):
    kinds = [servers.ChatServer, servers.RekognitionServer, servers.SageMakerServer, servers.GoogleServer]
    with ExitStack() as stack:
        running = [stack.enter_context(kind()) for kind in kinds]
        providers = [load_provider(server.provider, **server.options) for server in running]
        providers += [
            load_provider(
                "http", url=stack.enter_context(servers.RecipeServer()).url, api_key=KEY, **ZERO_SHOT
            ),
            load_provider("local-clip", model=save_clip(tmp_path / "clip")),
            load_provider("local-hf", model=save_classifier(tmp_path / "classifier")),
        ]
        options = {"method": "none", "size": 80, "budget": 50, "rate": 1000}
        adapters = [fit(provider, TRAIN, encoder="none", **options) for provider in providers]
        adapters.append(fit(None, TRAIN, encoder=save_vit(tmp_path / "encoder"), size=32))
        expected = [adapter.predict(NEW, rate=1000) for adapter in adapters]
        predictors = [stack.enter_context(adapter.predictor(fresh=True, rate=1000)) for adapter in adapters]
        before = [server.images for server in running]
        twins = [stack.enter_context(twin) for twin in pickle.loads(pickle.dumps(predictors))]
        answers = [twin.predict(NEW) for twin in twins]
        assert all(server.images >= sent + len(NEW) for server, sent in zip(running, before, strict=True))
    for theirs, ours in zip(answers, expected, strict=True):
        assert [each.probabilities for each in theirs] == [pytest.approx(each.probabilities) for each in ours]


def test_a_key_from_the_environment_stays_out_of_a_pickle(monkeypatch):
    monkeypatch.setenv("SERVICE_KEY", KEY)
    provider = load_provider("http", url="http://127.0.0.1:9", api_key_env="SERVICE_KEY", price=0.5)
    pickled = pickle.dumps(provider)
    assert KEY.encode() not in pickled
    twin = pickle.loads(pickled)
    assert (twin.info, twin.spec) == (provider.info, provider.spec)
    assert KEY in twin.secrets


def test_a_copy_keeps_its_texts_and_never_changes_its_weights(tmp_path):
    folder = save_clip(tmp_path)
    provider = load_provider("local-clip", model=folder).with_texts(["a", "b"])
    pixels, pickled = torch.from_numpy(NEW), pickle.dumps(provider)
    assert torch.equal(pickle.loads(pickled).predict(pixels), provider.predict(pixels))
    assert copy.deepcopy(provider)._model is provider._model
    Path(folder, "other.json").write_text("{}")
    with pytest.raises(ValueError, match="has changed"):
        pickle.loads(pickled)
