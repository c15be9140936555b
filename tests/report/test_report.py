import base64
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
import torch

from blackbox_adapt import fit
from blackbox_adapt.adapter.results import SuspectLabel
from blackbox_adapt.core.metrics import evaluation
from blackbox_adapt.data import LabelledImages
from blackbox_adapt.report import write_report
from tests.toys import SIZE, colour_images, colour_provider

HOSTILE = [
    "<script>document.title='ran'</script>",
    '"><img src=x onerror=document.title=1>',
    "{{ 7*7 }} &amp;",
]
BROWSER_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def named(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]

    def assert_inert(self):
        assert not self.named("script")
        for _, attributes in self.tags:
            assert not any(key.startswith("on") or key == "href" for key in attributes)
            assert attributes.get("src", "data:").startswith("data:")


def read(path):
    return Page(path.read_text(encoding="utf-8"))


@pytest.fixture
def adapter():
    return fit(colour_provider(), colour_images(4), method="blackvip", encoder="pca", budget=100)


def write_with_classes(path, adapter, classes, names):
    """The report of random answers on images with these names."""
    random = torch.Generator().manual_seed(0)
    pixels = torch.randint(256, (len(names), SIZE, SIZE, 3), dtype=torch.uint8, generator=random)
    images = LabelledImages(pixels, torch.arange(len(names)) % len(classes), names, classes)
    probabilities = torch.randn(len(names), len(classes), generator=random).softmax(1)
    adapter.manifest.classes = classes
    adapter.manifest.results.test = evaluation(probabilities, images.targets, classes)
    adapter.manifest.results.suspects = [
        SuspectLabel(name=name, label=classes[0], looks_like=classes[1], chance_wrong=0.9)
        for name in names[:30]
    ]
    write_report(path, adapter, images, (images, probabilities), f"bbadapt fit --data {names[0]}")
    return images, probabilities


def test_a_fit_writes_every_section_and_sends_nothing_for_it(tmp_path):
    provider = colour_provider(price=0.002)
    test = colour_images(10, seed=1, noise=0.2)
    results = fit(provider, colour_images(6), test=test, method="vp", budget=300, out=tmp_path).results
    page = read(tmp_path / "report.html")
    page.assert_inert()
    assert sum(provider.sent) == results["images_sent"] + results["test_images_sent"]
    assert f"{results['accuracy']:.1%} accuracy on 30 test images" in page.text
    for words in ("Provider alone", "How training", "As it is sent", "Rows are", "taken for", "Coverage"):
        assert words in page.text
    (curve,) = (image["src"] for image in page.named("img") if image["alt"] == "Training loss")
    assert "$0.20" in base64.b64decode(curve.partition(",")[2]).decode()


def test_without_test_images_it_claims_no_test_accuracy(tmp_path):
    fit("none", "demo", encoder="pca", size=SIZE, out=tmp_path / "tested")
    assert "bbadapt fit --provider none --data demo" in read(tmp_path / "tested/report.html").text
    fit("none", colour_images(6), encoder="pca", size=SIZE, out=tmp_path / "untested")
    text = read(tmp_path / "untested/report.html").text
    for words in ("not yet tested", "kept no prompt", "No test images", "no command repeats it"):
        assert words in text


def test_200_classes_stay_small_and_the_encoder_sees_a_handful(adapter, tmp_path):
    seen = []
    adapter.encoder.register_forward_hook(lambda module, inputs, output: seen.append(len(output)))
    write_with_classes(tmp_path / "r.html", adapter, [f"c{n}" for n in range(200)], ["a.png"] * 2000)
    assert sum(seen) == 4
    assert (tmp_path / "r.html").stat().st_size < 500_000
    assert "Most often mistaken for" in read(tmp_path / "r.html").text


def test_the_most_confident_mistakes_come_first(adapter, tmp_path):
    names = [f"file-{n}.png" for n in range(60)]
    images, probabilities = write_with_classes(tmp_path / "r.html", adapter, ["a", "b", "c"], names)
    confidence, predicted = probabilities.max(1)
    worst = (confidence * (predicted != images.targets)).topk(12).indices
    section = read(tmp_path / "r.html").text.split("Worst mistakes")[1].split("To reproduce")[0]
    assert re.findall(r"file-\d+\.png", section) == [names[row] for row in worst]


def test_hostile_names_stay_text_in_a_browser(adapter, tmp_path):
    browser = shutil.which("chromium")
    if browser is None and not os.environ.get("CI"):
        pytest.skip("chromium is not installed")
    assert browser, "CI must install chromium"
    name = "</pre></figure><svg onload=document.title=2>"
    write_with_classes(tmp_path / "r.html", adapter, HOSTILE, [f"{name}\udcff.png"] * 30)
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    flags = [*BROWSER_FLAGS, *as_root, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    command = [browser, *flags, (tmp_path / "r.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=90, check=True).stdout
    page = Page(dom)
    page.assert_inert()
    assert "<title>bbadapt report</title>" in dom
    for text in [*HOSTILE, name]:
        assert text in page.text
