"""Fit, predict and export through each hosted CLIP-like model, and deploy from the description alone."""

import csv
import io
import json
from base64 import b64encode

import boto3
import jmespath
import numpy as np
import pytest
import requests
import torch
from click.testing import CliRunner
from PIL import Image

from blackbox_adapt.cli import main
from tests.servers import colour_images
from tests.servers.embedders import BedrockServer, EmbeddingServer, VertexServer
from tests.servers.fixtures import loopback_only  # noqa: F401
from tests.toys import write_folder

PRICE = 0.001


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.stdout


def post(server, model, body):
    """What a deployment would write for its service."""
    if server.provider == "aws-bedrock":
        client = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=server.url)
        return json.load(client.invoke_model(modelId=model, body=body)["body"])
    if server.provider == "embeddings":
        return requests.post(server.options["url"], body).json()
    url = f"{server.url}/v1/projects/colours/locations/us-central1/publishers/google/models/{model}:predict"
    return requests.post(url, body, headers={"Authorization": f"Bearer {server.token}"}).json()


def deploy(server, path, image):
    about = json.loads(path.with_name(f"{path.name}.json").read_text())
    scoring = about["scoring"]

    def vector(kind, value):
        body = json.dumps(scoring[f"{kind}_body"]).replace(f"{{{kind}}}", value)
        (found,) = jmespath.search(scoring["vectors_path"], post(server, scoring["model"], body))
        return found / np.linalg.norm(found)

    images = torch.from_numpy(image)[None]
    Image.fromarray(torch.export.load(path).module()(images)[0].numpy()).save(png := io.BytesIO(), "PNG")
    texts = np.array([vector("text", text) for text in about["texts"]])
    scores = scoring["logit_scale"] * texts @ vector("image", b64encode(png.getvalue()).decode())
    readout = torch.export.load(path.with_name(about["readout"])).module()
    return dict(
        zip(about["classes"], readout(images, torch.tensor(scores[None]).float())[0].tolist(), strict=True)
    )


@pytest.mark.parametrize(
    ("kind", "text_cost"),
    [
        (EmbeddingServer, lambda text: PRICE),
        (BedrockServer, lambda text: len(text.split()) * 0.0008 / 1000),
        (VertexServer, lambda text: len(text) * 0.0002 / 1000),
    ],
    ids=["embeddings", "aws-bedrock", "google-vertex"],
)
def test_fit_predict_export_and_deploy(kind, text_cost, tmp_path):
    data = write_folder(tmp_path / "data", *colour_images(4))
    images, labels = colour_images(1, seed=1)
    new, out = write_folder(tmp_path / "new", images, labels), tmp_path / "adapter"
    with kind() as server:
        options = [f"--option={key}={value}" for key, value in (server.options | {"price": PRICE}).items()]
        fit = ["fit", "--provider", server.provider, *options, "--data", data, "--encoder=none", "--size=32"]
        fit += ["--set=probes=4", "--max-cost=0.05", "--rate=1000", "--out", out]
        run(*fit, "--dry-run")
        assert server.requests == 0

        results = json.loads(run(*fit, "--json"))
        bill = PRICE * server.images + sum(map(text_cost, server.texts))
        assert results["cost_usd"] == pytest.approx(bill)
        assert bill <= 0.05

        embedded = len(server.texts)
        rows = list(csv.DictReader(io.StringIO(run("predict", out, new, "--yes", "--rate=1000"))))
        assert [row["label"] for row in rows] == sorted(labels)
        assert len(server.texts) == embedded

        run("export", out, "--out", tmp_path / "prompt.pt2")
        deployed = deploy(server, tmp_path / "prompt.pt2", images[0])
    assert deployed[rows[0]["label"]] == pytest.approx(float(rows[0]["confidence"]), abs=1e-3)
