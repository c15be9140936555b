import math

import pytest
import torch
from scipy.stats import binomtest
from sklearn.linear_model import Ridge as ReferenceRidge
from sklearn.metrics import balanced_accuracy_score, confusion_matrix

from blackbox_adapt import ProviderInfo
from blackbox_adapt.core.metrics import evaluation, wilson_interval
from blackbox_adapt.core.scores import ScoreSpace
from blackbox_adapt.fitting.training.losses import LOSSES
from blackbox_adapt.readouts import ridge
from blackbox_adapt.readouts.labels import Labels
from blackbox_adapt.readouts.mappings import assign_labels


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize("width", [4, 60])
def test_cross_validation_equals_refitting_without_the_fold(width, copies, monkeypatch):
    monkeypatch.setattr(ridge, "calibrate", lambda *_: (1.0, 0.0))
    torch.manual_seed(width)
    targets, groups = torch.tensor([0] * 10 + [1] * 6 + [2] * 4), torch.arange(20)
    groups[:16] //= copies
    inputs, new = torch.randn(20, width) + targets[:, None], torch.randn(20, width)
    labels = Labels(targets, groups, 3)
    fitted, share = ridge.Ridge(inputs, labels), labels.weights / labels.weights.sum()
    penalty = 0.2 * float(share @ (inputs - share @ inputs).square().sum(1))
    for row in (0, 13, 19):
        rest = labels.folds != labels.folds[row]
        wanted, weights = torch.eye(3)[targets[rest]] - 1 / 3, labels.weights[rest]
        reference = ReferenceRidge(penalty).fit(inputs[rest].numpy(), wanted.numpy(), weights.numpy())
        expected = torch.tensor(reference.predict(torch.stack([inputs[row], new[row]]).numpy())).float()
        actual = torch.stack(
            [fitted.cross_validated[row], fitted.without(torch.tensor([row]), new[row : row + 1])[0]]
        )
        torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", ["logits", "probabilities", "confidences"])
def test_missing_labels_are_strictly_lowest_and_order_is_kept(kind):
    torch.manual_seed(0)
    replies = [{}, {"a": 1.0}]
    for count in torch.randint(1, 6, (50,)).tolist():
        values = (3 * torch.randn(5)).softmax(0).clamp(min=1e-5).tolist()
        replies.append(dict(list(zip("abcde", values, strict=True))[:count]))
    space = ScoreSpace.of(replies[:20], ProviderInfo(identity={}, kind=kind))
    scores = space(replies)
    assert scores.isfinite().all()
    assert len(scores[0].unique()) == 1
    for reply, row in zip(replies, scores.tolist(), strict=True):
        named = dict(zip(space.labels, row, strict=True))
        assert sorted(reply, key=reply.get) == sorted(reply, key=named.get)
        assert all(
            named[absent] < named[listed] for listed in reply for absent in named.keys() - reply.keys()
        )


def test_a_score_that_rounds_to_zero_is_a_wider_margin_than_one_that_does_not():
    replies = [{"a": 0.9, "b": 0.1}, {"a": 0.99, "b": 0.01}, {"a": 1.0, "b": 0.0}]
    scores = ScoreSpace.of(replies, ProviderInfo(identity={}))(replies)
    assert (scores[:, 0] - scores[:, 1]).diff().min() > 0


def test_multi_label_mapping_averages_the_probabilities_of_each_classes_frequent_labels():
    scores = 5 * torch.eye(6)[[0, 0, 3, 1, 1, 4]]
    mapping = assign_labels(scores, torch.tensor([0, 0, 0, 1, 1, 1]), 2, 2, seed=None)
    probabilities = torch.tensor([[0.3, 0.1, 0.05, 0.2, 0.15, 0.2]])
    torch.testing.assert_close(mapping(probabilities.log()).exp(), torch.tensor([[0.25, 0.125]]))
    drawn = assign_labels(scores, torch.tensor([0, 0, 0, 1, 1, 1]), 2, 2, seed=3).score_weight
    assert drawn.count_nonzero(0).tolist() == [2, 2]
    assert drawn.count_nonzero(1).max() == 1


def test_losses_have_their_published_values():
    logits, target = torch.tensor([[0.25, 0.5, 0.25]]).log(), torch.tensor([0])
    values = {name: float(loss(logits, target)) for name, loss in LOSSES.items()}
    expected = {"cross-entropy": math.log(4), "focal": 0.75**2 * math.log(4), "hinge": math.log(2) + 1}
    assert values == pytest.approx(expected)


@pytest.mark.parametrize(("right", "count"), [(0, 1), (1, 1), (0, 40), (7, 40), (40, 40), (249, 600)])
def test_the_wilson_interval_is_scipys(right, count):
    expected = binomtest(right, count).proportion_ci(method="wilson")
    assert wilson_interval(right, count) == pytest.approx(list(expected), abs=1e-12)


def test_evaluation_agrees_with_scikit_learn_and_known_values():
    targets, predicted = torch.tensor([0] * 6 + [1] * 4), torch.tensor([0] * 5 + [1] * 4 + [0])
    results = evaluation(0.05 + 0.9 * torch.eye(2)[predicted], targets, ["a", "b"]).as_json()
    assert results["confusion"] == confusion_matrix(targets, predicted).tolist()
    assert results["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(targets, predicted))
    assert results["per_class"]["b"] == pytest.approx(
        {"images": 4, "sensitivity": 3 / 4, "specificity": 5 / 6}
    )
    assert results["accuracy_interval"] == pytest.approx([0.4902, 0.9433], abs=1e-4)
    assert results["calibration_error"] == pytest.approx(0.15, abs=1e-5)
