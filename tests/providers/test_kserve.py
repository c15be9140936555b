"""`kserve` against real KServe, MLServer and Triton."""

import io
import struct
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from blackbox_adapt import ProviderError, load_provider
from blackbox_adapt.errors import UsageError
from tests.servers import CannedServer, colour_images, model
from tests.servers.fixtures import loopback_only, real_url  # noqa: F401

IMAGES = torch.from_numpy(colour_images(1)[0])
IMAGE = IMAGES[:1]


@pytest.mark.parametrize("options", [{}, {"binary": "true"}, {"binary": True, "datatype": "FP16"}])
def test_kserve_tensors(options):
    provider = load_provider("kserve", url=real_url("kserve"), model="colours", output="logits", **options)
    expected = np.array([model.logits(image) for image in IMAGES.numpy()])
    assert provider.predict(IMAGES).scores == pytest.approx(expected, abs=0.01)


def test_kserve_names_the_fix():
    with pytest.raises(ProviderError, match="option `output`"):
        load_provider("kserve", url=real_url("kserve"), model="colours", binary=True).predict(IMAGES)
    with pytest.raises(ProviderError, match=r"404.*model's name"):
        load_provider("kserve", url=real_url("mlserver"), model="typo").predict(IMAGES)


def test_kserve_normalises_and_sends_files():
    with CannedServer(
        {"outputs": [{"name": "y", "shape": [2], "datatype": "FP32", "data": [1, 2]}]}
    ) as server:
        scaled = load_provider("kserve", url=server.url, model="m", mean="0.5,0,1", std="0.5,2,1")
        assert scaled.predict(torch.full((1, 1, 1, 3), 255, dtype=torch.uint8)).scores.tolist() == [[1, 2]]
        assert server.last.json()["inputs"][0]["data"] == [1, 0.5, 0]
        load_provider("kserve", url=server.url, model="m", datatype="BYTES", binary=True).predict(IMAGE)
    tensor = server.last.body[int(server.last.headers["Inference-Header-Content-Length"]) :]
    assert struct.unpack("<I", tensor[:4]) == (len(tensor) - 4,)
    assert np.array_equal(Image.open(io.BytesIO(tensor[4:])), IMAGE[0])


@pytest.mark.skipif(sys.platform != "linux", reason="Triton is built for Linux")
@pytest.mark.parametrize("name", ["colours", "unbatched", "pairs", "files"])
@pytest.mark.parametrize("count", [1, 5])
def test_triton_models_need_no_description(name, count, caplog):
    images = colour_images(2)[0][:count]
    provider = load_provider("kserve", url=real_url("triton"), model=name, image_size=80)
    reply = provider.predict(torch.from_numpy(images))
    assert np.array(reply.scores) == pytest.approx(np.array([model.logits(x) for x in images]), abs=0.02)
    assert reply.version == "1"
    assert ("64 x 48 pixels" in caplog.text) == (name == "unbatched")


def tensor(name, datatype, *shape):
    return {"name": name, "datatype": datatype, "shape": list(shape)}


def described(*inputs):
    server = CannedServer({"outputs": [tensor("y", "FP32", 1, 2) | {"data": [1, 2]}]})
    server.describe = lambda request: {"inputs": list(inputs)}
    return server


@pytest.mark.parametrize(
    ("inputs", "options", "sent"),
    [
        ([tensor("x", "FP32", -1, 80, 80, 3)], {}, tensor("x", "FP32", 1, 80, 80, 3)),
        ([tensor("x", "UINT8", -1, -1, -1, -1)], {}, tensor("x", "UINT8", 1, 3, 80, 80)),
        ([tensor("x", "FP32", -1, -1, -1, -1)], {"layout": "NHWC"}, tensor("x", "FP32", 1, 80, 80, 3)),
        ([tensor("x", "BYTES", -1)], {}, tensor("x", "BYTES", 1)),
        ([tensor("x", "FP32", -1)], {}, tensor("x", "FP32", 1, 3, 80, 80)),
        ([tensor("x", "FP32", -1, 7)], {"input": "z"}, tensor("z", "FP32", 1, 3, 80, 80)),
    ],
)
def test_metadata_completes_the_options(inputs, options, sent):
    with described(*inputs) as server:
        load_provider("kserve", url=server.url, model="m", **options).predict(IMAGE)
    assert server.last.json()["inputs"][0].items() >= sent.items()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([tensor("x", "FP32", -1, 1, 28, 28)], "neither an RGB image"),
        ([tensor("x", "INT64", -1, 128)], "not a type for images"),
        ([tensor("x", "FP32", 3, 8, 8), tensor("mask", "FP32", 8, 8)], "-o input=NAME"),
    ],
)
def test_a_model_that_cannot_take_images_is_sent_none(inputs, message):
    with described(*inputs) as server, pytest.raises(UsageError, match=message):
        load_provider("kserve", url=server.url, model="m").predict(IMAGE)
    assert server.images == 0
