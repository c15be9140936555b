"""A deployment without this package skips the calls that the adapter skips."""

import json

import pytest

from blackbox_adapt import fit
from blackbox_adapt.export import export
from blackbox_adapt.export.graphs import runner
from tests.toys import as_tensor, colour_provider, marked_images, marked_logits


def test_the_exported_route_sends_and_answers_as_the_adapter_does(tmp_path):
    provider = colour_provider(marked_logits)
    adapter = fit(provider, marked_images(24), method="none", encoder="pca")
    images = as_tensor(marked_images(20, seed=1)[0])
    images[0] = 0
    provider.sent.clear()
    expected = adapter.predict(list(images.numpy()))

    done = export(adapter, tmp_path / "prompt.onnx")
    route = json.loads(done.description.read_text())["route"]
    local_head, readout = (
        runner(path.read_bytes(), "onnx") for path in (tmp_path / route["local_head"], done.readout)
    )
    probabilities = local_head(images)
    unsure = probabilities.amax(1) < route["send_below"]
    probabilities[unsure] = readout(images[unsure], marked_logits(images[unsure]))
    assert 0 < unsure.sum() <= sum(provider.sent) < len(images)
    assert probabilities.tolist() == [
        pytest.approx(list(each.probabilities.values()), abs=2e-3) for each in expected
    ]
    assert probabilities[0].max() < 0.5
