import json

import pytest
import torch
from click.testing import CliRunner

from blackbox_adapt import fit
from blackbox_adapt.cli import main
from blackbox_adapt.fitting.suspects import chance_wrong
from blackbox_adapt.readouts.labels import Labels
from tests.toys import SIZE, colour_images, colour_provider, write_folder


def honest_logits(seed, margin, images=200, classes=5):
    random = torch.Generator().manual_seed(seed)
    targets = torch.arange(images) % classes
    evidence = margin * torch.eye(classes)[targets] + torch.randn(images, classes, generator=random)
    return margin * evidence, targets


@pytest.mark.parametrize("margin", [0.1, 1, 2, 4])
def test_clean_labels_seldom_raise_a_doubt_however_hard_the_task(margin):
    trials = (honest_logits(seed, margin) for seed in range(40))
    alarms = [chance_wrong(logits, Labels.distinct(targets, 5)).max() > 0.5 for logits, targets in trials]
    assert sum(alarms) <= 2


def test_the_chances_add_up_to_the_number_of_wrong_labels():
    logits, targets = honest_logits(0, margin=3, images=1000)
    targets[:100] = (targets[:100] + 1) % 5
    # Timid logits, as a calibration to these labels gives.
    chances = chance_wrong(logits / 3, Labels.distinct(targets, 5))
    assert float(chances.sum()) == pytest.approx(100, abs=10)
    assert (chances.topk(100).indices < 100).sum() >= 90


@pytest.mark.parametrize("options", [{"method": "none", "encoder": "pca"}, {"method": "vp", "budget": 200}])
def test_a_fit_names_wrong_labels_and_no_others(options):
    images, labels = colour_images(16, noise=0.015)
    assert fit(colour_provider(), (images, labels), **options).results["suspect_labels"] == []
    labels[3], labels[40] = "red", "green"
    adapter = fit(colour_provider(), (images, labels), **options)
    found = {each["name"]: (each["label"], each["looks_like"]) for each in adapter.results["suspects"]}
    assert found == {"image 3": ("red", "blue"), "image 40": ("green", "red")}
    assert len(adapter.manifest.training_digests) == 48


def test_the_command_its_json_and_its_report_name_them(tmp_path):
    images, labels = colour_images(16, noise=0.015)
    labels[3] = "red"
    wrong = str(write_folder(tmp_path / "data", images, labels) / "red/red-3.png")
    words = f"fit --provider none --encoder pca --size {SIZE} --data {tmp_path}/data --out {tmp_path}/out"
    assert f"{wrong} is labelled red, but looks like blue." in CliRunner().invoke(main, words).stdout
    assert json.loads(CliRunner().invoke(main, f"{words} --json").stdout)["suspect_labels"] == [wrong]
    assert wrong in (tmp_path / "out/report.html").read_text().partition("Labels that look wrong")[2]


def test_too_few_images_accuse_nobody():
    images, labels = colour_images(2)
    assert fit("none", (images, labels[::-1]), encoder="pca", size=SIZE).results["suspects"] == []
