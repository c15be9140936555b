"""An adapter that carries its models."""

import shutil

import pytest

from blackbox_adapt import Adapter, BbadaptError, fit, load_provider
from tests.cli.test_commands import run
from tests.tiny_models import save_clip, save_vit
from tests.toys import colour_images

TRAIN, NEW = colour_images(2), colour_images(2, seed=1)[0]


def probabilities(adapter):
    return [each.probabilities for each in adapter.predict(NEW)]


def test_a_bundle_predicts_the_same_once_the_models_cannot_be_had(tmp_path):
    hub, fitted, moved = tmp_path / "hub", tmp_path / "fitted", tmp_path / "moved"
    provider = load_provider("local-clip", model=save_clip(hub / "clip"))
    (hub / "clip" / "optimizer.pt").write_text("left by training")
    adapter = fit(provider, TRAIN, method="blackvip", encoder=save_vit(hub / "vit"), budget=100, out=fitted)
    assert adapter.calls_provider
    expected, manifest = probabilities(adapter), (fitted / "adapter.json").read_bytes()
    for _ in range(2):
        assert "bundled/provider" in run("bundle", fitted).stdout.replace("\\", "/")
    assert (fitted / "adapter.json").read_bytes() == manifest
    assert not list(fitted.rglob("optimizer.pt"))
    shutil.rmtree(hub)
    fitted.rename(moved)
    assert probabilities(Adapter.load(moved)) == expected

    Adapter.load(moved).save(tmp_path / "again", with_models=True)
    weights = moved / "bundled" / "encoder" / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"?")
    with pytest.raises(BbadaptError, match="bundled encoder is damaged"):
        Adapter.load(moved)
    assert probabilities(Adapter.load(tmp_path / "again")) == expected


def test_the_models_of_an_earlier_adapter_in_the_folder_are_not_used(tmp_path):
    first = fit(None, TRAIN, encoder=save_vit(tmp_path / "first"), size=32)
    second = fit(None, TRAIN, encoder=save_vit(tmp_path / "second", num_hidden_layers=3), size=32)
    first.save(tmp_path / "out", with_models=True)
    second.save(tmp_path / "out")
    assert probabilities(Adapter.load(tmp_path / "out")) == probabilities(second)
    (tmp_path / "second" / "model.safetensors").unlink()
    with pytest.raises(BbadaptError, match="bbadapt bundle"):
        Adapter.load(tmp_path / "out")
