"""The rules that keep the default method from doing harm. Each test fails without its rule."""

import numpy as np
import pytest
import torch

from blackbox_adapt import fit
from blackbox_adapt.prompts.captions import distinguishing_words, draw_captions
from tests.toys import CLASSES, SIZE, colour_images, colour_logits, colour_provider, noise

TRAIN, TEST = colour_images(16), colour_images(60, seed=1)


def fair_logits(images):
    """Sees past the red cast, so that it is as good as a classifier can be."""
    return colour_logits(images) - torch.tensor([0, 0, 4.0])


def test_a_useless_provider_is_named_and_gets_little_of_the_budget():
    provider = colour_provider(noise)
    adapter = fit(provider, TRAIN, test=TEST, encoder="pca", budget=10_000)
    results = adapter.results
    assert results["provider_adds"] is False
    assert any("--provider none" in note for note in results["notes"])
    assert results["accuracy"] >= results["parts"]["local"]["test"] - 0.03
    assert results["images_saved"] > 5000
    assert sum(provider.sent) - results["test_images_sent"] == 10_000 - results["images_saved"]
    assert adapter.evaluate(colour_images(2, seed=2))["images_sent"] == 0


def test_a_readout_on_a_few_shots_does_not_spoil_a_provider_that_is_right():
    def loss(seed):
        train, options = colour_images(4, seed=seed), {"encoder": "pca", "method": "none"}
        results = fit(colour_provider(fair_logits), train, test=TEST, **options).results
        return results["zero_shot_accuracy"] - results["accuracy"]

    assert np.mean([loss(seed) for seed in range(2, 8)]) < 0.02


def test_nothing_is_spent_on_a_prompt_when_the_readout_is_already_right():
    results = fit(colour_provider(name="colours"), colour_images(16, noise=0.01), encoder="none").results
    assert results["images_sent"] == 48
    assert results["parts"]["adapter"]["estimate"] == 1


@pytest.mark.parametrize("shots", [1, 2])
def test_few_shots_learn_no_prompt_and_two_give_an_estimate(shots):
    results = fit(colour_provider(name="colours"), TRAIN, test=TEST, shots=shots, encoder="pca").results
    assert results["images_sent"] == 3 * shots
    assert results["parts"]["zero_shot"]["estimate_images"] == 3 * shots
    assert (results["parts"]["adapter"]["estimate"] is None) == (shots == 1)
    assert results["accuracy"] > results["zero_shot_accuracy"]


def test_without_test_images_no_accuracy_is_claimed():
    results = fit(colour_provider(), TRAIN, encoder="pca", method="none").results
    assert results["accuracy"] is None
    assert results["parts"].keys() == {"zero_shot", "local", "readout", "adapter"}
    assert all(part["test"] is None and part["estimate"] for part in results["parts"].values())


@pytest.mark.parametrize("boldness", [0.05, 20])
def test_confidences_are_calibrated_whatever_the_providers_are(boldness):
    provider = colour_provider(lambda images: boldness * fair_logits(images))
    train, test = colour_images(40, noise=0.08), colour_images(200, seed=1, noise=0.08)
    assert (
        fit(provider, train, test=test, method="none", encoder="none").results["test"]["calibration_error"]
        < 0.07
    )


def test_a_rare_class_is_still_predicted():
    images, labels = colour_images(60)
    rows = range(57, 180)
    train = [images[row] for row in rows], [labels[row] for row in rows]
    results = fit(colour_provider(labels=None), train, test=TEST, method="none", encoder="none").results
    assert results["test"]["per_class"]["blue"]["sensitivity"] > 0.6


@pytest.mark.parametrize(("classes", "shots"), [(2, 8), (200, 3), (200, 1)])
def test_two_and_two_hundred_classes(classes, shots):
    patterns = np.random.default_rng(0).integers(60, 196, (classes, 4, 4, 3)).repeat(8, 1).repeat(8, 2)

    def draw(count, seed):
        noisy = patterns.repeat(count, 0) + np.random.default_rng(seed).normal(
            0, 20, (classes * count, SIZE, SIZE, 3)
        )
        return list(noisy.clip(0, 255).astype(np.uint8)), [
            f"class {k}" for k in range(classes) for _ in range(count)
        ]

    provider = colour_provider(lambda images: images[:, ::8, ::8].flatten(1) / 50, labels=None)
    assert fit(provider, draw(shots, 1), test=draw(2, 2), encoder="pca").results["accuracy"] > 0.9


def test_captions_carry_the_gates_guess_to_a_provider_that_reads():
    texts = {name: f"a {name} thing" for name in CLASSES}
    known = torch.nn.functional.interpolate(
        draw_captions(list(texts.values()))[:, None].float(), (16, 32), mode="bilinear"
    )

    def reader(images):
        distances = (images[:, None, 8:24, :, 0] - known[:, 0]).abs().mean((2, 3))
        return noise(images) + 9 * (distances < 2)

    options = {"test": TEST, "labels": texts, "encoder": "pca", "budget": 700}
    results = fit(colour_provider(reader), TRAIN, method="caption", **options).results
    assert results["accuracy"] > 0.8
    assert results["parts"].keys() == {"zero_shot", "local", "prompt", "adapter"}
    assert any("write the local encoder's guess" in note for note in results["notes"])
    assert fit(colour_provider(reader), TRAIN, prompt_only=True, **options).results["accuracy"] < 0.5
    assert not fit(colour_provider(), TRAIN, method="caption", **options).results["prompt_kept"]


@pytest.mark.parametrize(
    ("texts", "words"),
    [
        (["a photo of a cat.", "a photo of a hot dog."], ["cat", "hot dog"]),
        (['the number: "1".', 'the number: "2".'], ["1", "2"]),
        (["a sick blood cell", "a healthy blood cell"], ["sick", "healthy"]),
        (["a dog", "a dog house"], ["dog", "dog house"]),
    ],
)
def test_captions_hold_the_words_that_differ(texts, words):
    assert distinguishing_words(texts) == words
