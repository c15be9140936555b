"""The default prompt from end to end, with a provider that matches shapes and so minds how they are shown."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from blackbox_adapt import Adapter, ProviderError, fit
from blackbox_adapt.export import export
from blackbox_adapt.export.graphs import runner
from blackbox_adapt.fitting.splits import hold_out
from blackbox_adapt.readouts.labels import Labels
from tests.toys import CLASSES, SIZE, as_tensor, colour_provider, noise

SHAPES = F.interpolate(
    torch.randn(3, 1, 5, 5, generator=torch.Generator().manual_seed(0)), size=SIZE, mode="bicubic"
)[:, 0]


def photographs(per_class, seed, fault, clutter=2.0):
    random = torch.Generator().manual_seed(seed)
    targets = torch.arange(3).repeat_interleave(per_class)
    scenes = F.interpolate(torch.randn(len(targets), 1, 5, 5, generator=random), size=SIZE, mode="bicubic")
    levels = (
        (128 + 25 * (SHAPES[targets] + clutter * scenes[:, 0])).clamp(0, 255)[..., None].expand(-1, -1, -1, 3)
    )
    return [fault(image).round().astype(np.uint8) for image in levels.numpy()], [CLASSES[k] for k in targets]


def matching(images):
    """Its own noise drowns a dark image."""
    seen = (images.float().mean(3) - images.float().mean((1, 2, 3))[:, None, None]).flatten(1)
    return seen @ torch.linalg.pinv(SHAPES.flatten(1)) / 5 + noise(images)


def own_labels(images):
    best = matching(images).softmax(1).topk(2)
    rows = zip(best.indices.tolist(), best.values.tolist(), strict=True)
    return [{"xyz"[k]: round(score, 2) for k, score in zip(*row, strict=True)} for row in rows]


def dark(image):
    return image / 12


def dark_and_sideways(image):
    return np.rot90(dark(image))


def test_two_faults_are_undone_and_the_correction_survives_saving_and_export(tmp_path):
    train, test = (photographs(16, seed, dark_and_sideways) for seed in (0, 1))
    adapter = fit(colour_provider(matching), train, test=test, encoder="none", budget=700, out=tmp_path / "a")
    results = adapter.results
    assert "levels" in results["moves"][0] and "turn 90 degrees clockwise" in results["moves"]
    assert results["zero_shot_accuracy"] < 0.5 < 0.7 < results["parts"]["prompt"]["test"]
    assert "turn 90 degrees clockwise" in (tmp_path / "a/report.html").read_text()
    loaded = Adapter.load(tmp_path / "a", colour_provider(matching))
    assert loaded.evaluate(test)["accuracy"] == results["accuracy"]
    export(loaded, tmp_path / "prompt.pt2", format="pt2")
    images = as_tensor(test[0])
    exported = runner((tmp_path / "prompt.pt2").read_bytes(), "pt2")(images)
    assert (exported.int() - adapter.preprocessor()(images)).abs().max() <= 1


def test_a_provider_with_its_own_labels_and_short_replies_gets_a_correction():
    provider = colour_provider(own_labels, kind="probabilities", labels=None)
    results = fit(provider, photographs(16, 0, dark), test=photographs(20, 1, dark), encoder="none").results
    assert results["accuracy"] > results["parts"]["readout"]["test"] + 0.2


def test_the_local_head_sees_the_corrected_image_in_fitting_and_in_prediction(tmp_path):
    def wandering(image):
        scene, (top, left) = np.zeros((SIZE, SIZE, 3)), random.integers(SIZE - 8, size=2)
        scene[top : top + 8, left : left + 8] = image[2::4, 2::4]
        return scene

    random = np.random.default_rng(0)
    train, test = (photographs(24, seed, wandering, clutter=0.5) for seed in (0, 1))
    adapter = fit(colour_provider(noise), train, test=test, encoder="pca", out=tmp_path)
    assert "follow" in adapter.results["moves"][0]
    assert fit(None, train, test=test, encoder="pca").results["accuracy"] < 0.6
    assert not any("--provider none" in note for note in adapter.results["notes"])
    assert Adapter.load(tmp_path, colour_provider(noise)).evaluate(test)["accuracy"] > 0.85


@pytest.mark.parametrize("provider", [matching, noise])
def test_little_is_spent_where_nothing_can_be_gained(provider):
    for seed in range(3):
        train = photographs(32, seed, lambda image: image, clutter=3)
        results = fit(colour_provider(provider), train, encoder="pca", budget=5000, seed=seed).results
        assert not results["prompt_kept"]
        assert 96 < results["images_sent"] <= 96 + 300


def test_noise_seldom_gets_a_repair_kept_even_where_the_fault_is_real():
    fits = (
        fit(colour_provider(noise), photographs(12, seed, dark), encoder="none", seed=seed)
        for seed in range(20)
    )
    assert sum(each.results["prompt_kept"] for each in fits) <= 1


@pytest.mark.parametrize("answered", [70, 200])
def test_an_interrupted_search_pays_for_nothing_twice(answered, tmp_path):
    def run(function, out):
        provider = colour_provider(function, host="127.0.0.1", max_batch=1, max_concurrency=1)
        return fit(
            provider, photographs(16, 0, dark_and_sideways), encoder="none", budget=700, out=tmp_path / out
        )

    def fragile(images):
        if next(calls) >= answered:
            raise ProviderError("outage")
        return matching(images)

    calls, unbroken = iter(range(1000)), run(matching, "unbroken")
    with pytest.raises(ProviderError):
        run(fragile, "broken")
    resumed = run(matching, "broken")
    assert resumed.results["moves"] == unbroken.results["moves"] != []
    assert resumed.results["images_sent"] < unbroken.results["images_sent"] + 20


def test_no_budget_is_passed_by_a_race_that_it_cuts_short():
    for budget in (196, 215, 240, 290):
        provider = colour_provider(matching)
        results = fit(provider, photographs(16, 0, dark), encoder="none", budget=budget).results
        assert results["prompt_kept"]
        assert sum(provider.sent) <= results["images_used"] <= budget


@pytest.mark.parametrize("prompt_only", [False, True])
def test_zooming_out_is_for_the_provider_alone(prompt_only, tmp_path):
    def far_sighted(images):
        middle = F.interpolate(images[:, 7:25, 7:25].permute(0, 3, 1, 2).float(), size=SIZE, mode="bilinear")
        return matching(middle.permute(0, 2, 3, 1))

    train, test = (photographs(16, seed, lambda image: image) for seed in (0, 1))
    options = {"encoder": "pca" if prompt_only else "none", "prompt_only": prompt_only, "out": tmp_path}
    adapter = fit(colour_provider(far_sighted), train, test=test, budget=900, **options)
    assert "zoom out to 56%" in adapter.results["moves"]
    assert "zoom out to 56%" not in adapter.correction.describe()
    assert adapter.results["parts"]["prompt"]["test"] > adapter.results["zero_shot_accuracy"] + 0.2
    loaded, images = Adapter.load(tmp_path, colour_provider(far_sighted)), as_tensor(test[0])
    assert torch.equal(loaded.preprocessor()(images), adapter.preprocessor()(images))


def test_a_correction_that_only_helps_the_images_that_chose_it_is_dropped():
    def patterns(images):
        grey = images.float().mean(3).flatten(1)
        return F.normalize(grey - grey.mean(1, keepdim=True))

    def memorising(images):
        """Right about the choosing images once they are upside down, and random otherwise."""
        likeness, row = (patterns(images.flip(1, 2)) @ patterns(as_tensor(train[0])).T).max(1)
        turned.update(row[likeness > 0.98].tolist())
        known = (likeness > 0.98) & torch.isin(row, splits.learn)
        return noise(images) + 9 * known[:, None] * torch.eye(3)[targets[row]]

    train, targets = photographs(16, 0, lambda image: image), torch.arange(3).repeat_interleave(16)
    splits, turned = hold_out(Labels.distinct(targets, 3), 0), set()
    results = fit(colour_provider(memorising), train, encoder="none", budget=900).results
    assert turned >= set(splits.check.tolist()), "the search did follow the bait"
    assert not results["prompt_kept"]
