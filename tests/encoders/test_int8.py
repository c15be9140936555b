"""The default encoder's fast path on a CPU, against its own float32 features."""

import copy
import os
import pickle
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from blackbox_adapt.core.int8 import Int8Linear, weight_bits
from blackbox_adapt.core.resize import Resize
from blackbox_adapt.encoders import EncoderSpec, load_encoder
from tests.toys import as_tensor

pytestmark = pytest.mark.skipif(not weight_bits(), reason="needs an x86 CPU with AVX2")


@pytest.fixture(scope="module")
def encoder():
    encoder = load_encoder(EncoderSpec("facebook/dinov2-small", "views", int8=True))
    encoder.device = "cpu"
    return encoder


@pytest.fixture(scope="module")
def photos():
    from sklearn.datasets import load_sample_images

    halves = [half for image in load_sample_images().images for half in (image[:, :320], image[:, 320:])]
    return Resize(224)(as_tensor(halves))


def test_every_view_stays_close_to_float32_whatever_the_batch(encoder, photos):
    quick, exact = encoder.extract(photos), encoder.extract(photos, exact=True)
    assert any(isinstance(each, Int8Linear) for each in encoder._in_int8.modules())
    for columns in encoder.views.values():
        # What all images share would hide an error.
        centred = (each[:, columns] - exact[:, columns].mean(0) for each in (quick, exact))
        assert F.cosine_similarity(*centred).min() > 0.98
    assert F.cosine_similarity(encoder.extract(photos[:1]), quick[:1]) > 0.999


def test_copies_give_the_same_features_even_if_they_glance_first(encoder, photos):
    expected = encoder.extract(photos[:1])
    for twin in (copy.deepcopy(encoder), pickle.loads(pickle.dumps(encoder))):
        assert not torch.equal(twin.glance(photos[:1]), expected)
        assert torch.equal(twin.extract(photos[:1]), expected)
        assert not any(isinstance(each, Int8Linear) for each in twin.modules())


def test_the_largest_products_do_not_overflow_with_only_avx2():
    script = """
import torch
from blackbox_adapt.core.int8 import Int8Linear, weight_bits
layer = torch.nn.Linear(256, 256, bias=False).requires_grad_(False)
layer.weight.fill_(1.0)
print(weight_bits(), round(float(Int8Linear(layer, torch.ones(256))(torch.ones(1, 64, 256)).mean())))
"""
    limited = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert subprocess.check_output([sys.executable, "-c", script], env=limited).split() == [b"7", b"256"]
