"""Sending only the images that the local head is unsure of."""

import numpy as np
import pytest
import torch

from blackbox_adapt import Adapter, BbadaptError, fit
from blackbox_adapt.data import find_images
from blackbox_adapt.deploy.estimate import estimate
from blackbox_adapt.fitting.teaching.thresholds import Evidence, choose_threshold
from tests.toys import SIZE, colour_images, colour_provider, marked_images, marked_logits, noise

TRAIN, TEST = marked_images(24), marked_images(100, seed=1)
OPTIONS = {"method": "none", "encoder": "pca", "budget": 200}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BBADAPT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        out = tmp_path_factory.mktemp("routed")
        fit(colour_provider(marked_logits, price=0.002), TRAIN, test=TEST, out=out, **OPTIONS)
    return out


def reopened(folder, function=marked_logits):
    provider = colour_provider(function)
    return Adapter.load(folder, provider), provider


def test_the_route_keeps_the_accuracy_and_saves_calls(fitted):
    adapter, _ = reopened(fitted)
    results = adapter.results
    routed, everything, nothing = (adapter.evaluate(TEST, send=send) for send in (None, "all", "none"))
    assert (routed["accuracy"], routed["share_sent"]) == (results["accuracy"], results["share_sent"])
    assert everything["accuracy"] == results["route"]["send_all"]["test"] < routed["accuracy"] + 0.015
    assert nothing["accuracy"] == results["route"]["send_none"]["test"] < routed["accuracy"] - 0.1
    assert (everything["share_sent"], nothing["share_sent"], nothing["images_sent"]) == (1, 0, 0)
    assert 0.2 < routed["share_sent"] < 0.55
    assert routed["images_sent"] <= 300 * routed["share_sent"] + 16
    assert results["cost_per_1000_usd"] == pytest.approx(2 * results["share_sent"])
    assert "Accuracy against cost" in (fitted / "report.html").read_text()


def test_sending_none_needs_no_provider(fitted):
    assert all(each.label for each in Adapter.load(fitted).predict(TEST[0], send="none"))


def test_a_wider_tolerance_sends_less():
    shares = [
        fit(colour_provider(marked_logits), TRAIN, tolerance=points, **OPTIONS).results["share_sent"]
        for points in (0, 0.5, 5, 100)
    ]
    assert shares[0] > shares[1] > shares[2] > shares[3] == 0


def test_a_provider_that_adds_nothing_is_scored_and_then_never_asked():
    provider = colour_provider(noise)
    adapter = fit(provider, TRAIN, test=TEST, **OPTIONS)
    assert adapter.results["zero_shot_accuracy"] < 0.45
    provider.sent.clear()
    adapter.predict(TEST[0])
    assert (provider.sent, adapter.results["share_sent"]) == ([], 0)


def test_two_shots_are_too_few_to_choose_a_route_by():
    adapter = fit(colour_provider(marked_logits), TRAIN, shots=2, **OPTIONS)
    assert (adapter.results["share_sent"], adapter.results["route"]) == (1, None)
    assert adapter.evaluate(TEST, send="none")["accuracy"] > 0.6


@pytest.mark.parametrize("options", [{"method": "vp"}, {"prompt_only": True, "encoder": "pca"}], ids=str)
def test_an_adapter_without_a_readout_sends_everything(options):
    adapter = fit(colour_provider(), colour_images(4), budget=200, **options)
    assert adapter.evaluate(colour_images(2, seed=1))["share_sent"] == adapter.results["share_sent"] == 1
    for send, message in (("none", "no local classifier"), ("unsure", "no route"), ("some", "must be")):
        with pytest.raises(BbadaptError, match=message):
            adapter.predictor(send=send)


def test_a_rare_class_on_which_the_local_head_is_sure_and_wrong_does_not_pay():
    targets = torch.tensor([0] * 500 + [1] * 500 + [2] * 6)
    readout, local = 9 * torch.eye(3)[targets], 9 * torch.eye(3)[targets]
    local[-3:] = torch.tensor([7.0, 0, 0])
    ones = torch.ones(len(targets))
    route = choose_threshold(Evidence(local, ones, ones, readout, targets), tolerance=0.005).route
    assert route.unsure(local.softmax(1))[-3:].sum() >= 2
    assert route.unsure(local.softmax(1)).sum() < 10


def test_the_expected_loss_holds_for_calibrated_models():
    random, losses = torch.Generator().manual_seed(0), []

    def draw(count):
        targets = torch.arange(count) % 5
        # With a lead of d and unit noise, d times the signal is the true log odds.
        local, more = (
            d * (d * torch.eye(5)[targets] + torch.randn(count, 5, generator=random)) for d in (2.5, 2)
        )
        return local, local + more, targets

    for _ in range(20):
        local, readout, targets = draw(100)
        route = choose_threshold(
            Evidence(local, torch.ones(100), torch.ones(100), readout, targets), 0.01
        ).route
        local, readout, targets = draw(4000)
        routed = torch.where(route.unsure(local.softmax(1))[:, None], readout, local)
        losses.append(
            float(
                (readout.argmax(1) == targets).float().mean() - (routed.argmax(1) == targets).float().mean()
            )
        )
    assert 0.003 < np.mean(losses) < 0.012


@pytest.mark.parametrize("counts", [(4, 4), (200, 6)])
def test_a_local_head_that_was_lucky_on_few_images_is_not_taken_for_perfect(counts):
    targets = torch.arange(2).repeat_interleave(torch.tensor(counts))
    margins = torch.cat([torch.linspace(4, 30, count) for count in counts])
    local, readout = margins[:, None] * torch.eye(2)[targets], 20 * torch.eye(2)[targets]
    ones = torch.ones(len(targets))
    assert choose_threshold(Evidence(local, ones, ones, readout, targets), 0.005).route.send_below > 0.95
    # Margins that are all far from zero need no more images to be believed.
    assert choose_threshold(Evidence(readout, ones, ones, readout, targets), 0.005).route.send_below == 0


def test_a_long_run_audits_sure_images_without_changing_their_answers(fitted, caplog):
    sure = marked_images(400, seed=2, faint=0)[0]
    adapter, provider = reopened(fitted)
    local = adapter.predict(sure, send="none")
    kept = [
        image
        for image, each in zip(sure, local, strict=True)
        if each.confidence > adapter.manifest.route.send_below
    ]
    adapter.predict(kept[:90])
    assert not provider.sent
    with adapter.predictor() as predictor:
        assert 0 < estimate(predictor, find_images(kept, []), None, 0).images_to_send < 0.03 * len(kept)
    honest = adapter.predict(kept)
    assert 4 < sum(provider.sent) < 40
    assert "disagrees" not in caplog.text

    # The same colours now belong to other classes, which only the provider can see.
    drifted = np.stack(kept)
    drifted[:, 0, 0, 0] = drifted[:, 0, 0, 0] // 4 * 4 + (drifted[:, 0, 0, 0] % 4 + 1) % 3
    adapter.readout.feature_weight.zero_()
    assert [each.label for each in adapter.predict(list(drifted))] == [each.label for each in honest]
    assert caplog.text.count("The provider disagrees") == 1


@pytest.mark.parametrize("classes", [2, 3])
def test_an_unfamiliar_image_gets_a_low_confidence(classes):
    images, labels = (each[: 24 * classes] for each in TRAIN)
    adapter = fit(None, (images, labels), encoder="pca", size=SIZE)
    black, white = np.zeros((SIZE, SIZE, 3), np.uint8), np.full((SIZE, SIZE, 3), 255, np.uint8)
    assert [each.label for each in adapter.predict([black, white], abstain_below=0.5)] == [None, None]
    familiar = adapter.predict(marked_images(50, seed=3, faint=0)[0][: 50 * classes], abstain_below=0.5)
    assert np.mean([each.label is not None for each in familiar]) > 0.93
    assert np.median([sum(each.probabilities.values()) for each in familiar]) == pytest.approx(1)
