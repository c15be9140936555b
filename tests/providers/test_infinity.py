"""`embeddings` against a real Infinity server. It installs 1.2 GB, so it runs only when asked."""

import os

import pytest
import torch
from sklearn.datasets import load_sample_images

from blackbox_adapt import load_provider
from blackbox_adapt.core.resize import Resize
from blackbox_adapt.errors import UsageError
from blackbox_adapt.testing import check_provider
from tests.servers.fixtures import loopback_only, real_url  # noqa: F401
from tests.servers.run_infinity import MODEL

pytestmark = pytest.mark.skipif(
    not os.environ.get("BBADAPT_TEST_INFINITY"), reason="set BBADAPT_TEST_INFINITY=1"
)
TEXTS = ["a photo of a pagoda by a lake.", "a photo of a flower.", "a photo of a dog."]
IMAGES = torch.cat([Resize(224)(torch.tensor(image)[None]) for image in load_sample_images().images])


def connect(**options):
    return load_provider("embeddings", url=f"{real_url('infinity')}/embeddings", model=MODEL, **options)


def test_siglip_gives_local_clips_scores():
    check_provider(connect(text_model=MODEL))
    local = load_provider("local-clip", model=MODEL, device="cpu", precision="float32").with_texts(TEXTS)
    hosted = connect(text_model=MODEL, logit_scale=local._model._scale).with_texts(TEXTS).predict(IMAGES)
    torch.testing.assert_close(hosted + local._model._bias, local.predict(IMAGES), atol=0.01, rtol=0)
    assert hosted.argmax(1).tolist() == [0, 1]


def test_its_own_vectors_for_siglips_texts_are_refused():
    with pytest.raises(UsageError, match="-o text_model"):
        connect().with_texts(TEXTS).predict(IMAGES)
