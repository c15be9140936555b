"""The Python examples of the pages on deploying, export and the query layer, run as they are written."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

from blackbox_adapt import fit, load_provider
from blackbox_adapt.export import export
from tests.servers import colour_images
from tests.toys import colour_provider, marked_images, marked_logits


def examples(page):
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


def test_deploying(paid, capsys):
    bulk, service = examples("deploying.md")
    exec(bulk, {"adapter": paid})
    assert capsys.readouterr().out.split() == ["0.4", "40"]
    exec(service, {"adapter": paid, "uploaded_bytes": Path("photos/sea/sea-2.png").read_bytes()})
    assert capsys.readouterr().out.startswith("sea {")


def test_the_query_layer(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images = torch.from_numpy(colour_images(1)[0])
    names = {"provider": load_provider("http", url=server.url), "images": images, "monkeypatch": monkeypatch}
    for example in examples("query-layer.md"):
        exec(example, names)
    assert len(names["replies"]) == names["meter"].sent("learn") == server.images == len(images)


def test_export(tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    provider = colour_provider(marked_logits, name="marks", price=0.002)
    adapter = fit(provider, marked_images(24), method="none", encoder="pca", budget=200)
    export(adapter, "prompt.onnx", "onnx")

    def call_your_provider(prompted, texts):
        rows = marked_logits(torch.from_numpy(prompted)).tolist()
        return [dict(zip(provider.info.labels, row, strict=True)) for row in rows]

    images = np.stack(marked_images(10, seed=1)[0])
    names = {"images": images, "call_your_provider": call_your_provider}
    for example, send in zip(examples("export.md"), ("all", "none"), strict=True):
        exec(example, names)
        expected = [each.confidence for each in adapter.predict(list(images), send=send)]
        assert names["probabilities"].max(1) == pytest.approx(expected, abs=5e-3)
    assert 0 < names["unsure"].sum() < len(images)
