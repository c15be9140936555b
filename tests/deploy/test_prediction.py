import pytest

from blackbox_adapt import fit
from tests.toys import CLASSES, colour_images


def test_every_class_has_a_probability_even_where_the_adapter_abstains():
    adapter = fit(None, colour_images(4), encoder="pca", size=32)
    answered, failed = adapter.predict([colour_images(1, seed=1)[0][0], b"no image"])
    assert list(answered.probabilities) == CLASSES
    assert sum(answered.probabilities.values()) == pytest.approx(1)
    assert answered.top(2)[0] == (answered.label, answered.confidence)
    assert [share for _, share in answered.top(9)] == sorted(answered.probabilities.values(), reverse=True)
    assert failed.error and failed.probabilities == {}
    (withheld,) = adapter.predict(colour_images(1, seed=1)[0][0], abstain_below=1)
    assert (withheld.label, withheld.probabilities) == (None, answered.probabilities)
