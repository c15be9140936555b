import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from blackbox_adapt.core.resize import Resize

SHAPES = [(1, 1, 1), (2, 5, 7), (3, 24, 24), (1, 24, 90), (2, 131, 17), (1, 700, 1031)]
quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def noise(*shape):
    return torch.from_numpy(np.random.default_rng(shape).integers(0, 256, (*shape, 3), np.uint8))


@pytest.fixture(scope="module")
def program():
    dynamic = dict(enumerate(torch.export.dims("count", "height", "width")))
    return torch.export.export(Resize(24), (noise(2, 40, 50),), dynamic_shapes=(dynamic,))


def test_an_image_of_the_right_size_is_unchanged():
    images = noise(2, 24, 24)
    assert torch.equal(Resize(24)(images), images)


def test_an_empty_batch_stays_empty():
    assert Resize(8)(noise(0, 5, 20)).shape == (0, 8, 8, 3)


@quick
@given(st.integers(1, 900), st.integers(1, 300), st.integers(1, 64), st.integers(0, 255))
def test_a_flat_image_keeps_its_value(height, width, size, value):
    resized = Resize(size)(torch.full((1, height, width, 3), value, dtype=torch.uint8))
    assert resized.shape == (1, size, size, 3)
    assert (resized == value).all()


@quick
@given(st.integers(1, 400), st.integers(1, 400), st.integers(1, 64))
def test_it_is_pillows_bicubic_filter(height, width, size):
    images = noise(1, height, width) // 2 + 64  # away from the ends, where the order of passes shows
    expected = np.asarray(Image.fromarray(images[0].numpy()).resize((size, size), Image.Resampling.BICUBIC))
    assert np.abs(Resize(size)(images)[0].numpy().astype(int) - expected).max() <= 2


@pytest.mark.parametrize("shape", SHAPES)
def test_the_exported_program_gives_the_same_bytes(program, shape):
    assert torch.equal(program.module()(noise(*shape)), Resize(24)(noise(*shape)))


def test_onnx_gives_the_same_bytes(program, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    torch.onnx.export(program, f=tmp_path / "resize.onnx", dynamo=True, verbose=False)
    runtime = onnxruntime.InferenceSession(tmp_path / "resize.onnx", providers=["CPUExecutionProvider"])
    for shape in SHAPES:
        (resized,) = runtime.run(None, {"images": noise(*shape).numpy()})
        np.testing.assert_array_equal(resized, Resize(24)(noise(*shape)).numpy())
