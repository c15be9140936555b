import json
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import blackbox_adapt
from blackbox_adapt import Adapter, fit
from blackbox_adapt import export as exporting
from blackbox_adapt.adapter.files import Manifest, ProviderRecord
from blackbox_adapt.cli import main
from blackbox_adapt.core.pixels import calibration_cards, to_float, to_pixels
from blackbox_adapt.core.resize import Resize
from blackbox_adapt.core.scores import ScoreSpace
from blackbox_adapt.corrections import Correction
from blackbox_adapt.data import Decoding
from blackbox_adapt.encoders import EncoderSpec, load_encoder
from blackbox_adapt.errors import AdapterError, UsageError
from blackbox_adapt.export import FORMATS, export
from blackbox_adapt.export.checking import check
from blackbox_adapt.export.graphs import ImageReadout
from blackbox_adapt.methods.components import make_prompt
from blackbox_adapt.prompts import PROMPTS, Frame, PromptShape
from blackbox_adapt.prompts.captions import draw_captions
from blackbox_adapt.readouts.readout import Readout
from blackbox_adapt.settings import Settings
from tests.tiny_models import save_classifier, save_vit
from tests.toys import CLASSES, SIZE, colour_images, colour_provider

#: Name -> settings, size, kind of score (None: no provider). The tiny checkpoints take 32 px.
CASES = {
    "gate-captions-vit-shrunk": ({"prompt": "caption", "encoder": "vit"}, 45, "probabilities"),
    "gate-pca": ({"prompt": "gated", "encoder": "pca"}, 32, "logits"),
    "no-gate-resnet": ({"prompt": "gated", "encoder": "resnet", "readout": True}, 24, "confidences"),
    "coordinator-scratch": ({"prompt": "coordinator", "encoder": "scratch"}, 32, "logits"),
    "frame": ({"prompt": "frame"}, 32, "logits"),
    "program": ({"prompt": "program", "cell": 4}, 32, "probabilities"),
    "no-provider": ({"encoder": "pca", "readout": True}, 32, None),
}
#: An ONNX graph takes seconds to convert, so by default it is kept for the case with the most operators.
QUICK = {
    "pt2": ["gate-pca", "no-gate-resnet", "coordinator-scratch", "program"],
    "onnx": ["gate-captions-vit-shrunk"],
}
EXPORTS = [
    (name, format)
    for format in FORMATS
    for name in (CASES if os.environ.get("BBADAPT_TEST_ALL_EXPORTS") else QUICK[format])
]
DEPLOYMENT = """
import sys
from pathlib import Path
import numpy as np

format, folder = sys.argv[1], Path(sys.argv[2])
other_runtime = "onnxruntime" if format == "pt2" else "torch"
sys.modules.update(dict.fromkeys(["blackbox_adapt", "bbadapt_providers", "transformers", other_runtime]))

def load(path):
    if format == "onnx":
        import onnxruntime
        model = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        return lambda *arrays: model.run(None, dict(zip(["images", "scores"], arrays)))[0]
    import torch
    module = torch.export.load(path).module()
    return lambda *arrays: module(*map(torch.from_numpy, arrays)).numpy()

for case in (path.parent for path in folder.glob(f"*/a.{format}")):
    preprocessor, readout = load(case / f"a.{format}"), load(case / f"a.readout.{format}")
    for path in case.glob("in-*.npz"):
        given = np.load(path)
        np.savez(
            case / f"{format}-{path.name}",
            prompted=preprocessor(given["images"]),
            probabilities=readout(given["images"], given["scores"]),
        )
"""


def pictures(count, height, width):
    cards = torch.nn.functional.interpolate(calibration_cards(64)[:3], size=(height, width))
    return to_pixels(torch.cat([cards, 1 - cards, cards.flip(1)])[:count])


def random_adapter(values, size=SIZE, kind="logits"):
    """Weights far from neutral, which a short fit would not give, so that every operation shows."""
    torch.manual_seed(0)
    settings, pixels = Settings(**values), pictures(7, size, size)
    output = "views" if settings.readout else PROMPTS[settings.prompt].encoder_output
    encoder = load_encoder(EncoderSpec(settings.encoder, output))
    if settings.encoder == "pca":
        encoder.learn(pixels)
    prompt = make_prompt(settings, PromptShape(size, 3, encoder.width)).requires_grad_(False)
    for weights in prompt.parameters():
        weights += (0.04 if settings.prompt in ("gated", "caption") else 0.3) * torch.randn_like(weights)
    if settings.prompt in ("gated", "caption"):
        prompt.gate_weight.normal_(std=0.3)
    context = prompt.context(encoder(to_float(pixels)))
    prompt.freeze(context)
    if hasattr(prompt, "captions"):
        prompt.captions.copy_(draw_captions(CLASSES))
        prompt.caption_threshold.copy_(context.amax(1).mean())
        assert 0 < (context.amax(1) >= prompt.caption_threshold).sum() < 7
    space = kind and ScoreSpace(list("abcde"), kind, truncated=True, floor=-3.0)
    features = encoder.width if settings.readout else 0
    readout = Readout(5 if kind else 0, features, 3, pooled=settings.prompt == "program")
    readout.score_weight.uniform_()
    readout.feature_weight.normal_(std=0.3)
    record = kind and ProviderRecord(
        spec=None, identity={}, host=None, texts=["t"], version=None, space=space
    )
    manifest = Manifest(
        classes=CLASSES,
        size=size,
        decoding=Decoding(),
        method="gated",
        seed=0,
        settings=settings,
        prompt_kept=settings.prompt != "none",
        encoder=encoder.spec,
        provider=record,
        readout_pooled=readout.pooled,
        training_digests=[],
    )
    return Adapter(manifest, Correction(), prompt, encoder, readout)


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    """Every case, exported and then run where this package cannot be imported."""
    pytest.importorskip("onnxruntime")
    models, folder = tmp_path_factory.mktemp("models"), tmp_path_factory.mktemp("exports")
    checkpoints = {"vit": save_vit(models / "vit"), "resnet": save_classifier(models / "resnet")}
    adapters = {}
    for name, (values, size, kind) in CASES.items():
        encoder = values.get("encoder", "none")
        adapters[name] = random_adapter(values | {"encoder": checkpoints.get(encoder, encoder)}, size, kind)
        (folder / name).mkdir()
        for number, shape in enumerate([(1, size, size), (7, size, size), (1, 301, 170), (3, 1, 9)]):
            scores = torch.rand(shape[0], 5 if kind else 0) / 5
            # Labels left out, an empty reply, and a score rounded to zero.
            scores[::2, 1::2], scores[1:2], scores[2:3, :1] = math.nan, math.nan, 0.0
            np.savez(folder / name / f"in-{number}.npz", images=pictures(*shape), scores=scores)
    for name, format in EXPORTS:
        export(adapters[name], folder / name / f"a.{format}", format)
    for format in FORMATS:
        subprocess.run([sys.executable, "-c", DEPLOYMENT, format, folder], check=True, timeout=300)
    return folder, adapters


@pytest.mark.parametrize(("name", "format"), EXPORTS)
def test_exports_match_the_adapter_without_this_package(deployed, name, format):
    folder, adapter = deployed[0] / name, deployed[1][name]
    record = adapter.manifest.provider
    for number in range(4):
        given, got = np.load(folder / f"in-{number}.npz"), np.load(folder / f"{format}-in-{number}.npz")
        images, scores = torch.from_numpy(given["images"]), torch.from_numpy(given["scores"])
        # One at a time: a prompt must not depend on its batch.
        expected = torch.cat([adapter.preprocessor()(image[None]) for image in images]).numpy()
        assert (got["prompted"].dtype, got["prompted"].shape) == (np.uint8, expected.shape)
        assert (np.abs(got["prompted"].astype(int) - expected) <= 1).mean() >= 0.999
        features = adapter.encoder.extract(Resize(adapter.manifest.size)(images), exact=True)
        logits = adapter.readout(record.space(scores) if record else scores, features)
        np.testing.assert_allclose(got["probabilities"], logits.softmax(1), atol=1e-3)


def test_the_files_describe_themselves_and_name_no_source_folder(deployed):
    folder = deployed[0] / "gate-captions-vit-shrunk"
    described = json.loads((folder / "a.onnx.json").read_text())
    assert (described["labels"], described["texts"], described["classes"]) == (list("abcde"), ["t"], CLASSES)
    files = list(deployed[0].glob("*/a.*"))
    assert len(files) == 3 * len(EXPORTS)
    assert not any(bytes(Path(blackbox_adapt.__file__).parent) in path.read_bytes() for path in files)


@pytest.mark.parametrize("name", ["a.pt2", "a.readout.pt2", "a.pt2.json"])
def test_an_unrelated_file_is_not_replaced(tmp_path, name):
    (tmp_path / name).write_text("[1]")
    with pytest.raises(UsageError, match="--force"):
        export(random_adapter({}), tmp_path / "a.pt2")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["[1]"]


def test_force_replaces_a_file_and_a_failed_export_keeps_the_last_one(tmp_path, monkeypatch):
    adapter, path = random_adapter({"prompt": "frame"}), tmp_path / "a.pt2"
    path.write_text("mine")
    export(adapter, path, force=True)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    monkeypatch.setattr(Frame, "render", lambda self, code, images, context: images.numpy().tolist().missing)
    with pytest.raises(AdapterError, match="cannot be exported as pt2"):
        export(adapter, path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_the_check_catches_a_difference_in_either_module():
    adapter = random_adapter({"prompt": "frame"})
    preprocessor, readout = adapter.preprocessor(), ImageReadout(adapter)
    assert check(adapter, preprocessor, readout).close_pixels == 1
    for modules in [(Resize(SIZE), readout), (preprocessor, lambda *inputs: readout(*inputs) * math.nan)]:
        with pytest.raises(AdapterError, match="differs from the adapter"):
            check(adapter, *modules)


@pytest.mark.parametrize(
    ("name", "format", "message"),
    [
        ("a.bin", None, "--format"),
        ("a.pt2", "onnx", "End its name"),
        ("", "pt2", "folder"),
        ("a.onnx", None, "pip"),
    ],
)
def test_wrong_requests_name_the_fix(tmp_path, monkeypatch, name, format, message):
    monkeypatch.setattr(exporting, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=message):
        export(random_adapter({}), tmp_path / name, format)


def test_the_command_tells_test_accuracy_from_estimates(tmp_path):
    def said(provider, **options):
        fit(provider, colour_images(6), size=SIZE, **options).save(tmp_path / "adapter")
        result = CliRunner().invoke(
            main, ["export", str(tmp_path / "adapter"), "--out", str(tmp_path / "a.pt2")]
        )
        assert result.exit_code == 0, result.output
        return result.output

    tested = said(colour_provider(), method="vp", budget=100, test=colour_images(3, seed=1))
    assert tested.count("on the test images") == 2
    assert "kept no prompt" not in tested
    untested = said(colour_provider(labels=list("xyz")), method="none", encoder="none")
    assert "estimated from 18 training images" in untested and "test images" not in untested
    assert "labels are not the classes" in untested and "kept no prompt" in untested
    assert "calls no provider" in said("none", encoder="pca")


def test_a_provider_without_weight_is_left_out_of_the_export(tmp_path):
    adapter, images = random_adapter({"encoder": "pca", "readout": True}), pictures(3, SIZE, SIZE)
    adapter.readout.score_weight.zero_()
    files = export(adapter, tmp_path / "a.pt2")
    about = json.loads(files.description.read_text())
    assert (about["labels"], about["texts"]) == ([], None)
    assert Decoding(**about["decoding"]) == Decoding(about["depth"])
    probabilities = torch.export.load(files.readout).module()(images, torch.zeros(3, 0))
    expected = [each.confidence for each in adapter.predict(list(images))]
    assert probabilities.amax(1).tolist() == pytest.approx(expected, abs=1e-5)
