"""One Predictor: one cap, one check of the model, and one bill for each image."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from blackbox_adapt import fit, from_function
from blackbox_adapt.errors import CapReached
from tests.toys import CLASSES, SIZE, colour_images, colour_logits, colour_provider

TRAIN, NEW = colour_images(8), colour_images(20, seed=1)[0]


def paid_adapter(provider):
    return fit(provider, TRAIN, method="none", encoder="none", budget=100)


def test_one_image_asked_ten_times_is_billed_once():
    provider = colour_provider(name="colours", price=0.01)
    with paid_adapter(provider).predictor() as predictor:
        first, sent = predictor.predict(NEW[0]), sum(provider.sent)
        assert all(predictor.predict(NEW[0]) == first for _ in range(9))
        assert (sum(provider.sent), predictor.cache_hits) == (sent, 9)


def test_threads_share_one_cap_and_get_their_own_answers():
    provider = colour_provider(price=0.01)
    adapter = paid_adapter(provider)
    expected = [each.label for each in adapter.predict(NEW)]
    provider.sent.clear()

    def ask(image):
        try:
            return predictor.predict(image)[0].label
        except CapReached:
            return None

    with adapter.predictor(max_cost=0.3) as predictor, ThreadPoolExecutor(8) as pool:
        labels = list(pool.map(ask, NEW))
        assert (sum(provider.sent), predictor.cost_usd) == (30, pytest.approx(0.3))
    assert all(label in (None, right) for label, right in zip(labels, expected, strict=True))
    assert 20 < sum(label is not None for label in labels) <= 30


def test_a_copy_in_another_process_spends_from_the_same_cap():
    provider = from_function(colour_logits, kind="logits", labels=CLASSES, image_size=SIZE, price=0.01)
    program = (
        "import pickle, sys; predictor, images = pickle.load(sys.stdin.buffer); predictor.predict(images)"
    )
    with paid_adapter(provider).predictor(max_cost=0.5) as predictor:
        subprocess.run([sys.executable, "-c", program], input=pickle.dumps((predictor, NEW[:30])), check=True)
        assert predictor.images_sent >= 30
        with pytest.raises(CapReached):
            predictor.predict(NEW[30:])


def test_the_stored_confusion_matrix_grows_with_the_test_images_and_not_the_classes(tmp_path):
    def many(seed):
        return colour_images(100, seed=seed)[0], [f"c{k}" for k in range(300)]

    results = fit(None, many(0), test=many(1), encoder="pca", size=8, out=tmp_path).results
    assert sum(map(sum, results["test"]["confusion"])) == len(results["test"]["confusion"]) == 300
    assert (tmp_path / "adapter.json").stat().st_size < 100_000
