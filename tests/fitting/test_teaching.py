"""Unlabelled images, a fit from class names alone, and refitting in place."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from blackbox_adapt import Adapter, BbadaptError, ProviderError, fit, plan_fit
from blackbox_adapt.cli import main
from tests.toys import CLASSES, SIZE, colour_images, colour_logits, colour_provider, noise, write_folder

#: Each class has eight looks, so that a few labelled images leave most of them unseen.
LOOKS = np.random.default_rng(0).integers(70, 186, (3, 8, 4, 4, 3))
OPTIONS = {"method": "none", "encoder": "pca", "budget": 600}


def varied(counts, seed):
    random, images, labels = np.random.default_rng(seed), [], []
    for number, count in enumerate(np.broadcast_to(counts, 3)):
        cells = LOOKS[number, random.integers(8, size=count)] + random.normal(0, 25, (count, 4, 4, 3))
        images += list(cells.clip(0, 255).astype(np.uint8).repeat(8, 1).repeat(8, 2))
        labels += [CLASSES[number]] * count
    return images, labels


def expert(images):
    looks = torch.from_numpy(LOOKS).flatten(2)
    return -(images[:, None, None, ::8, ::8].flatten(3) - looks).square().sum(3).amin(2) / 5000


TRAIN, TEST, POOL = varied(12, 1), varied(60, 2), varied(100, 3)[0]


def test_teaching_cuts_the_share_sent_and_keeps_the_accuracy():
    provider = colour_provider(expert)
    plain = fit(colour_provider(expert), TRAIN, test=TEST, **OPTIONS).results
    taught = fit(provider, TRAIN, test=TEST, unlabelled=POOL, **OPTIONS).results
    assert taught["share_sent"] < 0.6 * plain["share_sent"]
    assert taught["accuracy"] > 0.97
    assert taught["route"]["send_none"]["test"] > plain["route"]["send_none"]["test"] + 0.05
    assert taught["images_sent"] + taught["test_images_sent"] == sum(provider.sent)


def test_teaching_stops_when_it_no_longer_helps_and_buys_nothing_from_a_useless_provider():
    pool, options = colour_images(400, seed=3, noise=0.07)[0], OPTIONS | {"budget": 1500}
    for function, most in ((colour_logits, 700), (noise, 60)):
        train = colour_images(12, noise=0.07)
        assert fit(colour_provider(function), train, unlabelled=pool, **options).results["images_sent"] < most


def test_a_skewed_pool_with_foreign_images_spares_the_rare_class_and_the_budget():
    foreign = np.random.default_rng(0).integers(0, 30, (100, SIZE, SIZE, 3), dtype=np.uint8)
    dark = []

    def watched(images):
        dark.append(int((images.flatten(1).amax(1) < 30).sum()))
        return expert(images)

    pool = [*varied([200, 200, 20], 3)[0], *foreign]
    results = fit(colour_provider(watched), TRAIN, test=TEST, unlabelled=pool, **OPTIONS).results
    assert results["test"]["per_class"]["red"]["sensitivity"] > 0.95
    assert sum(dark) < 10


def test_replies_that_predict_paid_for_teach_for_nothing(tmp_path):
    provider = colour_provider(expert, name="expert")
    first = fit(provider, TRAIN, test=TEST, out=tmp_path, **OPTIONS)
    first.predict(POOL)
    provider.sent.clear()
    second = fit(provider, TRAIN, test=TEST, unlabelled=POOL, out=tmp_path, **OPTIONS | {"budget": 36})
    assert not provider.sent
    assert second.results["share_sent"] < 0.7 * first.results["share_sent"]


def test_test_images_and_unreadable_files_in_the_pool_teach_nothing(tmp_path):
    (tmp_path / "broken.png").write_bytes(b"not an image")
    pool = [*TEST[0], *POOL[:10], tmp_path / "broken.png"]
    notes = fit(colour_provider(expert), TRAIN, test=TEST, unlabelled=pool, **OPTIONS).results["notes"]
    assert any("taught with 10 unlabelled images" in note for note in notes)
    assert any("broken.png" in note for note in notes)


def test_a_few_new_images_among_many_training_images_are_found():
    job = plan_fit(colour_provider(expert), TRAIN, unlabelled=POOL[:1] + TRAIN[0] * 25, **OPTIONS)
    assert len(job.pool.examples) == 1


def test_the_plan_asks_for_no_more_teaching_than_there_are_unlabelled_images():
    plan = plan_fit(colour_provider(expert), TRAIN, unlabelled=POOL[:20], **OPTIONS).plan
    assert plan.training == 20
    assert plan.budget < 2.5 * (36 + 20)


def test_a_wide_tolerance_is_not_blamed_on_the_provider():
    results = fit(colour_provider(expert), TRAIN, tolerance=100, **OPTIONS).results
    assert results["share_sent"] == 0
    (note,) = results["notes"]
    assert "--tolerance 100" in note
    assert "--provider none" not in note


def test_an_interrupted_lesson_ends_in_the_same_adapter(tmp_path):
    def fragile(images):
        if sum(broken.sent) > 150:
            raise ProviderError("outage")
        return expert(images)

    options = OPTIONS | {"unlabelled": POOL}
    unbroken = fit(colour_provider(expert, name="one"), TRAIN, **options)
    broken = colour_provider(fragile, name="two")
    with pytest.raises(ProviderError):
        fit(broken, TRAIN, out=tmp_path, **options)
    resumed = fit(colour_provider(expert, name="two"), TRAIN, out=tmp_path, **options)
    assert torch.equal(resumed.local_head.feature_weight, unbroken.local_head.feature_weight)


def test_class_names_and_unlabelled_images_are_enough(tmp_path):
    texts = {name: name for name in CLASSES}
    results = fit(
        colour_provider(expert), labels=texts, unlabelled=POOL, test=TEST, encoder="pca", out=tmp_path
    ).results
    assert (results["classes"], results["parts"]["adapter"]["estimate"]) == (CLASSES, None)
    assert results["accuracy"] > 0.97
    assert results["share_sent"] < 0.7
    assert Adapter.load(tmp_path).evaluate(TEST, send="none")["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("info", "options", "message"),
    [
        ({}, {"unlabelled": POOL}, "both --labels and --unlabelled"),
        (
            {"labels": list("xyz")},
            {"unlabelled": POOL, "labels": {"a": "a", "b": "b"}},
            "labels are the classes",
        ),
        ({}, {"data": TRAIN, "unlabelled": POOL, "prompt_only": True}, "teaches the local classifier"),
        ({}, {"data": TRAIN, "unlabelled": TRAIN[0]}, "no readable image"),
        ({}, {"data": TRAIN, "tolerance": -1}, "from 0 to 100"),
    ],
)
def test_mistakes_cost_nothing(info, options, message):
    provider = colour_provider(expert, **info)
    with pytest.raises(BbadaptError, match=message):
        fit(provider, encoder="pca", **options)
    assert not provider.sent


def more(data, extra):
    return data[0] + extra[0], data[1] + extra[1]


@pytest.mark.parametrize("options", [{"encoder": "pca"}, {"method": "vp"}], ids=str)
def test_a_refit_pays_only_for_new_images_and_keeps_the_old_adapter_until_it_ends(options, tmp_path):
    def down(images):
        raise ProviderError("outage")

    old, options = colour_images(8), options | {"budget": 600, "out": tmp_path}
    grown, provider = more(old, colour_images(2, seed=5)), colour_provider(name="colours")
    first = fit(provider, old, **options)
    with pytest.raises(ProviderError):
        fit(colour_provider(down, name="colours"), grown, **options)
    assert Adapter.load(tmp_path).results == first.results
    provider.sent.clear()
    second = fit(provider, grown, **options)
    assert len(second.manifest.training_digests) == 30
    assert second.results["prompt_kept"] == first.results["prompt_kept"]
    assert sum(provider.sent) == 6 * (1 + first.results["prompt_kept"])
    assert json.loads((tmp_path / "run/spending-1.json").read_text())["learn"] == first.results["images_sent"]
    with pytest.raises(BbadaptError, match="differs in its data"):
        fit(provider, old, **options)


def test_a_refit_adds_a_class_also_to_a_fit_of_format_1(tmp_path):
    stored = Path(__file__).parents[1] / "format_1"
    out = shutil.copytree(stored / "finished", tmp_path / "out")
    data = write_folder(
        shutil.copytree(stored / "images", tmp_path / "data"), varied([2, 0, 0], 0)[0], ["new"] * 2
    )
    adapter = fit(colour_provider(name="colours"), data, method="none", encoder="none", out=out)
    assert adapter.classes == ["blue", "green", "new", "red"]


def test_a_dry_run_counts_the_cache_and_advises_the_free_path(tmp_path):
    data = write_folder(tmp_path / "data", *colour_images(8, noise=0.01))
    command = [
        "fit",
        "--provider",
        "tests.toys:named_colour_provider",
        "-o",
        "price=0.01",
        "--data",
        str(data),
    ]
    command += ["--encoder", "pca", "--max-cost", "5"]
    said = CliRunner().invoke(main, [*command, "--out", str(tmp_path / "first")]).output
    assert "The adapter gets an estimated 100.0% of images right.\nIt sends no image" in said
    said = CliRunner().invoke(main, [*command, "--out", str(tmp_path / "second"), "--dry-run"]).output
    assert "replies to 24 of those images, which takes $0.24 off" in said
    assert "--provider none fits without one" in said


def test_a_fit_says_when_its_test_images_are_unlike_its_training_images():
    for test, expected in ((colour_images(10, seed=4), False), (varied(10, 4), True)):
        notes = fit(None, colour_images(20), test=test, encoder="pca").results["notes"]
        assert any("look unlike the training images" in note for note in notes) == expected


def test_class_names_need_no_texts(tmp_path):
    (file := tmp_path / "classes.csv").write_text("\n".join(["class", *CLASSES]))
    for labels in (file, CLASSES):
        job = plan_fit(colour_provider(expert), labels=labels, unlabelled=POOL[:8], encoder="pca")
        assert job.task.train.classes == CLASSES
        assert job.identity.current["data"]["red"]["text"] == "a photo of a red."
