import json
import pickle

import numpy as np
import pytest
import torch

from blackbox_adapt import Adapter, fit
from blackbox_adapt.core.class_names import comparable
from tests.toys import SIZE, colour_images


@pytest.mark.parametrize("column", [list, np.array, torch.tensor])
def test_a_prediction_equals_the_integer_that_labelled_its_class(column, tmp_path):
    images, _ = colour_images(4, noise=0.01)
    labels = column([10] * 4 + [0] * 4 + [-1] * 4)
    fit("none", (images, labels), encoder="pca", size=SIZE).save(tmp_path)
    for answer, label in zip(Adapter.load(tmp_path).predict(images), labels, strict=True):
        assert answer.label == label and label == answer.label
        assert not (answer.label != label or label != answer.label)
        assert answer.label != label + 1


def test_it_is_still_the_string():
    name = pickle.loads(pickle.dumps(comparable("7")))
    assert name == "7" and name == 7 and name == comparable("7") and name not in ("07", "8", None)
    assert ({"7": "seven"}[name], json.dumps(name), f"{name}.png", int(name)) == ("seven", '"7"', "7.png", 7)
    assert (np.array(["7", "8"]) == name).tolist() == (np.array([7, 8]) == name).tolist() == [True, False]
    assert comparable("True") == np.True_ and comparable("False") != np.True_
    assert comparable("007") != 7
