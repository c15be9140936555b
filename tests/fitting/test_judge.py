"""Estimates and choices that cannot be fooled."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps

from blackbox_adapt import ProviderError, fit, plan_fit
from blackbox_adapt.fitting.judge import CLEAR, LIKELY, Judge
from blackbox_adapt.fitting.splits import hold_out
from blackbox_adapt.readouts.labels import Labels
from tests.toys import SIZE, as_tensor, colour_images, colour_logits, colour_provider, noise

TRAIN, TEST = colour_images(16), colour_images(60, seed=1)


@pytest.mark.parametrize("risk", [LIKELY, CLEAR])
@pytest.mark.parametrize(("sizes", "copies"), [((4, 4, 4), 1), ((200, 10), 1), ((8, 8), 5)])
def test_an_equal_candidate_is_approved_no_more_often_than_the_risk_allows(sizes, copies, risk):
    random = torch.Generator().manual_seed(0)
    originals = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    groups = torch.arange(len(originals)).repeat_interleave(copies)
    judge, right = Judge(Labels(originals[groups], groups, len(sizes))), torch.eye(len(sizes))[originals]

    def logits(skill):
        return (skill * right + torch.randn(right.shape, generator=random))[groups]

    assert (
        risk / 3 < np.mean([judge.prefers(logits(1), logits(1), risk=risk) for _ in range(600)]) < 1.5 * risk
    )
    assert np.mean([judge.prefers(logits(4), logits(0), risk=risk) for _ in range(50)]) > 0.9


def test_neither_boldness_nor_doubt_passes_for_skill():
    random = torch.Generator().manual_seed(0)
    targets = torch.arange(600) % 3
    # With unit noise and a lead of one, these are the true log odds.
    honest = torch.eye(3)[targets] + torch.randn(600, 3, generator=random)
    judge = Judge(Labels.distinct(targets, 3))
    for factor in (0.2, 5):
        assert judge.prefers(honest, factor * honest, risk=CLEAR)
        assert judge.loss(judge.calibrated(factor * honest)) == pytest.approx(judge.loss(honest), abs=0.01)


def test_no_split_separates_copies_and_every_class_keeps_half_to_learn_from():
    random = torch.Generator().manual_seed(0)
    for seed in range(20):
        originals = torch.cat([torch.arange(4), torch.randint(4, (30,), generator=random)])
        groups = torch.cat([torch.arange(34), torch.randint(34, (40,), generator=random)])
        labels = Labels(originals[groups], groups, 4)
        splits, fold = hold_out(labels, seed), labels.folds
        sides = [set(groups[rows].tolist()) for rows in (splits.learn, splits.check, splits.report)]
        assert sum(map(len, sides)) == len(set.union(*sides)) == 34
        assert (labels.take(splits.learn).shots >= labels.shots / 2).all()
        assert torch.equal(fold, fold[groups])


def test_rare_defects_are_found_although_the_provider_leans_to_ok():
    def parts(ok, defects, seed):
        levels = np.random.default_rng(seed).normal([100] * ok + [130] * defects, 12)
        grain = np.random.default_rng(seed).normal(0, 5, (len(levels), SIZE, SIZE, 3))
        return list((levels[:, None, None, None] + grain).astype(np.uint8)), ["ok"] * ok + [
            "defect"
        ] * defects

    def leaning(images):
        return torch.stack([(images.float().mean((1, 2, 3)) - 142) / 5, torch.zeros(len(images))], 1)

    provider = colour_provider(leaning, labels=["defect", "ok"])
    results = fit(provider, parts(200, 10, 0), test=parts(100, 100, 1), method="none", encoder="none").results
    assert results["zero_shot_accuracy"] < 0.62
    assert results["test"]["per_class"]["defect"]["sensitivity"] > 0.7
    assert results["parts"]["zero_shot"]["estimate"] < 0.7


def scenes(count, seed):
    """Unrelated pictures with arbitrary labels."""
    cells = np.random.default_rng(seed).integers(256, size=(count, 6, 6, 3), dtype=np.uint8)
    return [Image.fromarray(each).resize((64, 64), Image.BICUBIC) for each in cells], ["a", "b"] * (
        count // 2
    )


@pytest.mark.parametrize(
    "variants",
    [
        lambda image: [image] * 3,
        lambda image: [ImageEnhance.Brightness(image).enhance(factor) for factor in (0.8, 0.9, 1)],
        lambda image: [image, ImageOps.mirror(image), image.rotate(7, Image.BILINEAR)],
        lambda image: [image.crop((shift, 0, shift + 58, 58)) for shift in (0, 2, 4)],
    ],
    ids=["exact", "relit", "augmented", "panned"],
)
def test_copies_do_not_vouch_for_each_other(variants):
    images, labels = scenes(40, 0)
    train = [copy for image in images for copy in variants(image)], list(np.repeat(labels, 3))
    results = fit(None, train, test=scenes(100, 1), encoder="pca", size=SIZE).results
    assert any("120 images form 40 groups" in note for note in results["notes"])
    assert results["parts"]["adapter"]["estimate"] < 0.7
    assert results["test"]["calibration_error"] < 0.2


def test_a_class_whose_images_all_look_alike_is_not_taken_for_copies():
    grain = np.random.default_rng(0).normal(0, 4, (20, 64, 64, 3))
    products = np.stack(scenes(2, 0)[0]).repeat(10, 0)
    train = list((products + grain).clip(0, 255).astype(np.uint8)), ["a"] * 10 + ["b"] * 10
    job = plan_fit(None, train, encoder="pca", size=SIZE)
    assert (job.notes, job.local_estimate) == ([], 1)


def test_noise_seldom_gets_a_prompt_kept():
    def kept(seed):
        train, options = colour_images(12, seed=seed), {"encoder": "none", "size": 8, "budget": 700}
        return fit(colour_provider(noise), train, prompt_only=True, seed=seed, **options).results[
            "prompt_kept"
        ]

    assert sum(map(kept, range(40))) <= 2


def test_a_prompts_estimate_comes_from_images_that_chose_nothing():
    report = hold_out(Labels.distinct(torch.arange(3).repeat_interleave(16), 3), 0).report.tolist()
    # The images that only report are all made to look like another class.
    others = colour_images(16, seed=2)[0]
    images = [others[row - 16] if row in report else image for row, image in enumerate(TRAIN[0])]
    honest, misled = (
        fit(colour_provider(), (each, TRAIN[1]), encoder="none", prompt_only=True, budget=2000)
        for each in (TRAIN[0], images)
    )
    assert torch.equal(honest.preprocessor()(as_tensor(images)), misled.preprocessor()(as_tensor(images)))
    assert honest.results["parts"]["adapter"]["estimate"] > 0.7
    assert misled.results["parts"]["adapter"]["estimate"] < 0.3
    assert misled.results["parts"]["adapter"]["estimate_images"] == len(report)


def test_one_image_refused_in_the_final_pass_leaves_the_rest_to_decide():
    def picky(images):
        rows = colour_logits(images).tolist()
        if len(images) == 48:
            rows[5] = ProviderError("filtered")
        return rows

    results = fit(
        colour_provider(picky), TRAIN, test=TEST, encoder="none", prompt_only=True, budget=900
    ).results
    assert results["prompt_kept"]
    assert results["accuracy"] > 0.75


def test_a_refused_training_image_is_named_and_left_out():
    def picky(images):
        rows = zip(images, colour_logits(images).tolist(), strict=True)
        return [row if image.any() else ProviderError("too dark") for image, row in rows]

    train = [0 * TRAIN[0][0], *TRAIN[0]], ["red", *TRAIN[1]]
    results = fit(colour_provider(picky), train, test=TEST, method="none", encoder="none").results
    assert any("too dark" in note for note in results["notes"])
    assert results["parts"]["adapter"]["estimate_images"] == 48
    assert results["accuracy"] > 0.75


def test_many_classes_and_a_linear_mapping_still_get_their_correction():
    patterns = np.random.default_rng(0).normal(0, 12, (40, 4, 4, 3))

    def faint(count, seed):
        grain = np.random.default_rng(seed).normal(0, 4, (40 * count, 16, 16, 3))
        pixels = 40 + patterns.repeat(count, 0).repeat(4, 1).repeat(4, 2) + grain
        return list(pixels.clip(0, 255).astype(np.uint8)), [f"c{k}" for k in range(40) for _ in range(count)]

    def blind_in_the_dark(images):
        seen = images[:, 2::4, 2::4].float().flatten(1).clamp(min=64)
        return seen / 10 + noise(images).repeat(1, 16) / 3

    provider = colour_provider(blind_in_the_dark, labels=None, image_size=16)
    results = fit(provider, faint(8, 1), test=faint(2, 2), encoder="none", budget=1600).results
    assert results["moves"]
    assert results["accuracy"] > results["parts"]["readout"]["test"] + 0.2
