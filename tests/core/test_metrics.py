import pytest
import torch

from blackbox_adapt.core.metrics import evaluation


def scored(confidences, right):
    first = torch.tensor(confidences)
    return evaluation(torch.stack([first, 1 - first], 1), 1 - torch.tensor(right), ["a", "b"])


def test_coverage_and_reliability_of_a_worked_example():
    result = scored([0.55, 0.57, 0.75, 0.92, 0.98], [0, 1, 0, 1, 1])
    rows = {row.threshold: (row.images, row.coverage, row.accuracy) for row in result.coverage}
    assert rows[0] == rows[0.5] == (5, 1, 0.6)
    assert rows[0.7] == (3, 0.6, 2 / 3)
    assert rows[0.95] == (1, 0.2, 1)
    assert rows[0.99] == (0, 0, None)
    bins = [(each.low, each.images, round(each.confidence, 4), each.accuracy) for each in result.reliability]
    assert bins == [(0.5, 2, 0.56, 0.5), (0.7, 1, 0.75, 0), (0.9, 2, 0.95, 1)]
    assert result.calibration_error == pytest.approx((2 * 0.06 + 0.75 + 2 * 0.05) / 5)


def test_certainty_falls_in_the_last_bin():
    (only,) = scored([1.0], [1]).reliability
    assert (only.low, only.high) == (0.9, 1)
