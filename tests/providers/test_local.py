import json
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from blackbox_adapt import BbadaptError, fit, load_provider
from blackbox_adapt.adapter.migrations import migrate
from blackbox_adapt.core.int8 import weight_bits
from blackbox_adapt.core.pixels import to_float
from blackbox_adapt.core.resize import Resize
from blackbox_adapt.testing import check_provider
from tests.tiny_models import save_architecture, save_classifier, save_clip, save_vit
from tests.toys import as_tensor, colour_images

IMAGES = as_tensor(colour_images(2, noise=0.2)[0])
TEXTS = ["a cat", "a photo of a large dog", "7"]


def processed(folder):
    return AutoImageProcessor.from_pretrained(folder)(list(IMAGES.numpy()), return_tensors="pt")


@pytest.mark.parametrize("family", ["CLIP", "Siglip", "Siglip2"])
def test_clip_families_give_transformers_own_logits(tmp_path, family):
    folder = save_clip(tmp_path, family)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    padding = {"padding": True} if family == "CLIP" else {"padding": "max_length", "max_length": 48}
    tokens = tokenizer(TEXTS, return_tensors="pt", return_attention_mask=family == "CLIP", **padding)
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(folder)(
            **tokens, **processed(folder)
        ).logits_per_image
    # The second provider reads its text embeddings from the disk.
    for _ in range(2):
        provider = load_provider("local-clip", model=folder, device="cpu").with_texts(TEXTS)
        torch.testing.assert_close(provider.predict(IMAGES), expected, atol=1e-3, rtol=0)


def test_classifier_gives_transformers_own_logits_or_a_cut_of_them(tmp_path):
    folder = save_classifier(tmp_path)
    model = transformers.AutoModelForImageClassification.from_pretrained(folder)
    with torch.no_grad():
        expected = model(**processed(folder)).logits
    whole = load_provider("local-hf", model=folder, device="cpu")
    torch.testing.assert_close(whole.predict(IMAGES), expected, atol=1e-4, rtol=0)
    cut = load_provider("local-hf", model=folder, top_k="3", decimals="2")
    values, columns = expected[0].softmax(0).topk(3)
    wanted = {
        f"LABEL_{column}": round(value, 2)
        for column, value in zip(columns.tolist(), values.tolist(), strict=True)
    }
    assert cut.predict(IMAGES)[0] == wanted
    assert cut.info.identity != whole.info.identity


@pytest.mark.parametrize(
    ("family", "corrected"), [("MobileViT", True), ("EfficientNet", True), ("Hiera", False), ("PvtV2", False)]
)
def test_a_classifier_is_given_the_pixels_of_its_own_processor(tmp_path, family, corrected):
    folder = save_architecture(tmp_path, family)
    provider = load_provider("local-hf", model=folder, device="cpu")
    expected = processed(folder)["pixel_values"]
    torch.testing.assert_close(provider._run.model_input(to_float(IMAGES)), expected, atol=1e-4, rtol=0)
    with torch.no_grad():
        logits = transformers.AutoModelForImageClassification.from_pretrained(folder)(expected).logits
    torch.testing.assert_close(provider.predict(IMAGES), logits, atol=1e-4, rtol=1e-3)
    # Replies to the wrong pixels are not reused, and all others are.
    unchecked = load_provider("local-hf", model=folder, device="cpu", check_pixels=False)
    assert (provider.info.identity != unchecked.info.identity) == corrected


def test_one_logit_is_the_log_odds_of_its_label(tmp_path):
    folder = save_classifier(tmp_path, labels=1)
    expected = load_provider("local-hf", model=folder).predict(IMAGES).sigmoid()[:, 0].tolist()
    cut = load_provider("local-hf", model=folder, top_k=1)
    assert [reply["LABEL_0"] for reply in cut.predict(IMAGES)] == pytest.approx(expected)
    assert cut.info.kind == "confidences"


@pytest.mark.skipif(not find_spec("timm"), reason="needs the timm extra")
def test_a_timm_checkpoint_gives_timms_own_logits(tmp_path):
    import timm

    name = "timm/resnet18.a1_in1k"
    model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model) | {"crop_pct": 1.0})
    images = Resize(224)(IMAGES)
    with torch.no_grad():
        expected = model(torch.stack([transform(Image.fromarray(image)) for image in images.numpy()]))
    provider = load_provider("local-hf", model=name, device="cpu", precision="float32")
    torch.testing.assert_close(provider.predict(images), expected, atol=1e-3, rtol=0)
    assert provider.info.labels[1].startswith("goldfish")
    assert "pixels" not in provider.info.identity


@pytest.mark.skipif(bool(find_spec("timm")), reason="timm is installed")
@pytest.mark.parametrize("names", [{}, {"label_names": ["cat", "dog"]}])
def test_a_timm_checkpoint_without_timm_names_the_extra(tmp_path, names):
    save_classifier(tmp_path)
    config = {"architecture": "resnet18", "num_classes": 2, "pretrained_cfg": {"input_size": [3, 32, 32]}}
    (tmp_path / "config.json").write_text(json.dumps(config | names))
    with pytest.raises(BbadaptError, match="`timm` extra"):
        load_provider("local-hf", model=str(tmp_path))


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["x" * 50 + " apple", "x" * 50 + " plum"], "first 48 tokens"),
        (["a 猫", "a 犬"], "does not know"),
        (["Apple", "apple"], "such as case"),
    ],
)
def test_classes_whose_texts_become_the_same_tokens_are_refused(tmp_path, texts, cause):
    provider = load_provider("local-clip", model=save_clip(tmp_path, "Siglip"))
    with pytest.raises(BbadaptError, match=f"classes 'one', 'two' share the text.*{cause}"):
        provider.check_classes({"one": texts[0], "other": "a pear", "two": texts[1]})


def test_a_text_that_loses_something_is_noted(tmp_path, caplog):
    provider = load_provider("local-clip", model=save_clip(tmp_path))
    provider.check_classes({"fits": "x" * 46, "long": "y" * 47, "cat": "a 猫"})
    assert [message.split(" the model")[0] for message in caplog.messages] == [
        "The text for 'long' is cut short:",
        "The text for 'cat' has characters that",
    ]


@pytest.mark.skipif(weight_bits() < 8, reason="needs VNNI")
def test_int8_stays_close_to_float32_and_ignores_the_batch(tmp_path):
    folder = save_clip(tmp_path, hidden_size=256, intermediate_size=512)
    exact, fast = (
        load_provider("local-clip", model=folder, device="cpu", precision=precision).with_texts(TEXTS)
        for precision in ("float32", "int8")
    )
    assert "int8" in fast.info.identity["runtime"]
    torch.testing.assert_close(fast.predict(IMAGES), exact.predict(IMAGES), atol=0.1, rtol=0)
    torch.testing.assert_close(fast.predict(IMAGES[:1]), fast.predict(IMAGES)[:1], atol=0.02, rtol=0)


def test_compile_without_a_compiler_still_answers(tmp_path, monkeypatch, caplog):
    folder = save_classifier(tmp_path)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    monkeypatch.setattr("torch._inductor.config.cpp.cxx", ("no-such-compiler",))
    provider = load_provider("local-hf", model=folder, device="cpu", compile=True, batch_size=len(IMAGES))
    assert "uncompiled" in caplog.text
    assert torch.equal(
        provider.predict(IMAGES), load_provider("local-hf", model=folder, device="cpu").predict(IMAGES)
    )


@pytest.fixture
def compiled_calls(monkeypatch):
    """For each graph that is compiled, a list that grows with each of its calls."""
    graphs = []

    def backend(graph, inputs):
        graphs.append(calls := [])
        return lambda *arguments: calls.append(1) or graph(*arguments)

    torch.compiler.reset()
    monkeypatch.setattr("bbadapt_providers.local_compiler._COMPILED_DEVICES", ("cpu",))
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    return graphs


@pytest.mark.parametrize(
    ("option", "images", "compilations"),
    [(None, 100, 0), (None, 10**9, 1), (False, 10**9, 0), (True, 100, 1)],
)
def test_a_model_is_compiled_once_if_the_run_repays_it(
    tmp_path, compiled_calls, option, images, compilations
):
    options = {"model": save_classifier(tmp_path), "device": "cpu", "batch_size": len(IMAGES)}
    provider = load_provider("local-hf", compile=option, **options)
    for _ in range(2):
        provider.expect(images)
        scores = provider.predict(IMAGES)
    assert len(compiled_calls) == compilations
    torch.testing.assert_close(scores, load_provider("local-hf", **options).predict(IMAGES))


@pytest.mark.parametrize("option", [None, True])
def test_steps_smaller_than_a_full_batch_run_compiled(tmp_path, monkeypatch, compiled_calls, option):
    monkeypatch.setattr("bbadapt_providers.local_compiler._LONG_RUN", 0)
    provider = load_provider("local-clip", model=save_clip(tmp_path), batch_size=128, compile=option)
    steps = fit(provider, colour_images(2), method="vp", budget=100).results["steps"]
    assert len(compiled_calls[-1]) >= steps > 5


def test_a_compiled_model_that_gives_other_scores_is_not_used(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(torch, "compile", lambda forward, **_: lambda pixels: -forward(pixels))
    options = {"model": save_classifier(tmp_path), "device": "cpu", "batch_size": len(IMAGES)}
    scores = load_provider("local-hf", compile=True, **options).predict(IMAGES)
    assert "changed its scores" in caplog.text
    assert torch.equal(scores, load_provider("local-hf", **options).predict(IMAGES))


def test_both_pass_the_provider_check(tmp_path):
    check_provider(load_provider("local-clip", model=save_clip(tmp_path / "clip")))
    check_provider(load_provider("local-hf", model=save_classifier(tmp_path / "resnet"), top_k=5))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("local-clip", {}, "not a CLIP-family model"),
        ("local-hf", {}, "has no weights for classifier"),
        ("local-hf", {"model": "/no/such/folder"}, "Cannot load model"),
        ("local-hf", {"revision": "0123"}, "has changed since revision"),
        ("local-hf", {"topk": 3}, "unknown option 'topk'"),
        ("local-clap", {}, "Unknown provider 'local-clap'. Use .*local-clip"),
    ],
)
def test_mistakes_get_one_line(tmp_path, name, options, message):
    with pytest.raises(BbadaptError, match=message) as error:
        load_provider(name, **{"model": save_vit(tmp_path)} | options)
    assert "\n" not in str(error.value)


def test_an_adapter_of_format_1_keeps_the_pixels_that_it_was_fitted_to(tmp_path):
    options = {"model": save_architecture(tmp_path / "model", "MobileViT")}
    stored = Path(__file__).parents[1] / "format_1/readout"
    manifest = json.loads((stored / "adapter.json").read_text())
    manifest["provider"]["spec"] = {"name": "local-hf", "options": options}
    migrate(manifest, load_file(stored / "weights.safetensors"))
    reopened = load_provider("local-hf", **manifest["provider"]["spec"]["options"])
    assert not reopened._run.model_input.bgr
    assert "pixels" not in reopened.info.identity
