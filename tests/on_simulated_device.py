"""Whole fits on the simulated accelerator. `test_accelerator.py` runs this in a process of its own."""

import pytest
import torch

from blackbox_adapt import Adapter, ProviderError, fit, load_provider
from blackbox_adapt.export.images import write_prompted
from blackbox_adapt.fitting.training.trainer import Trainer
from tests import simulated_device
from tests.tiny_models import save_classifier, save_clip, save_vit
from tests.toys import as_tensor, colour_images, colour_logits, colour_provider, write_folder

TRAIN, TEST = colour_images(8, noise=0.1), colour_images(10, seed=1)
DEVICE = str(simulated_device.DEVICE)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    saved = save_clip(folder / "clip"), save_classifier(folder / "resnet"), save_vit(folder / "vit")
    with simulated_device.in_use():
        yield dict(zip(("clip", "classifier", "encoder"), saved, strict=True))


@pytest.fixture
def waits_in_steps(monkeypatch):
    """The waits in each step but the first, which also checks that its perturbations can be seen."""
    found, step = [], Trainer.step

    def watched(self, number, steps):
        simulated_device.waits.clear()
        loss = step(self, number, steps)
        if number:
            found.append(list(simulated_device.waits))
        return loss

    monkeypatch.setattr(Trainer, "step", watched)
    return found


def test_the_simulation_keeps_cudas_rules(models):
    ones = torch.ones(2, device=DEVICE)
    with pytest.raises(RuntimeError, match="same device"):
        ones + torch.ones(2)
    simulated_device.waits.clear()
    assert float(ones.sum()) == 2
    assert len(simulated_device.waits) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"method": "gated", "settings": {"guarded": False, "search": False}},
        {"method": "gated", "settings": {"guarded": False}, "prompt_only": True},
        {"method": "blackvip", "preset": "eurosat", "settings": {"batch_size": 4}},
        {"method": "bar"},
        {"method": "vp", "settings": {"loss": "hinge", "mapping": "multi-label"}},
    ],
    ids=str,
)
def test_no_step_waits_for_the_device(models, waits_in_steps, options):
    provider = load_provider("local-clip", model=models["clip"], precision="half")
    assert provider.info.identity["runtime"] == "simulated float16"
    fit(provider, TRAIN, encoder=models["encoder"], budget=450, **options)
    assert waits_in_steps
    assert not any(waits_in_steps), waits_in_steps[0]


@pytest.mark.parametrize("device", [DEVICE, "cpu"])
@pytest.mark.parametrize(
    "options",
    [
        {"encoder": "none"},
        {"encoder": "pca", "prompt_only": True, "settings": {"guarded": False}},
        {"encoder": "pca", "method": "blackvip", "settings": {"batch_size": 16, "directions": 2}},
        {"method": "bar", "settings": {"mapping": "linear"}},
    ],
    ids=str,
)
def test_a_fit_resumes_and_its_adapter_works(models, tmp_path, device, options):
    provider, out = colour_provider(name="colours", device=device), tmp_path / "adapter"
    fit(provider, TRAIN, budget=400, out=out, **options)
    adapter = fit(provider, TRAIN, test=TEST, budget=700, out=out, **options)
    loaded = Adapter.load(out, provider)
    assert loaded.evaluate(TEST)["accuracy"] == adapter.results["accuracy"] > 0.5
    assert adapter.preprocessor()(as_tensor(TEST[0])).device.type == "cpu"
    images = write_folder(tmp_path / "images", *colour_images(1))
    assert all(written.path for written in write_prompted(loaded, [images], tmp_path / "applied"))


def test_a_cut_classifier_answers(models):
    provider = load_provider("local-hf", model=models["classifier"], top_k=5, decimals=3)
    assert fit(provider, TRAIN, method="bar", budget=200, settings={"labels_per_class": 1}).results["steps"]


@pytest.mark.parametrize("method", ["gated", "vp"])
def test_nan_in_a_step_ends_the_fit_before_it_reaches_a_checkpoint(models, tmp_path, method):
    def breaking(images):
        return colour_logits(images) * (torch.nan if sum(broken.sent) > 100 else 1)

    options = {"method": method, "encoder": "none", "budget": 600, "out": tmp_path}
    options["settings"] = {"guarded": False, "search": False}
    broken = colour_provider(breaking, name="colours", device=DEVICE)
    with pytest.raises(ProviderError, match="NaN"):
        fit(broken, TRAIN, **options)
    adapter = fit(colour_provider(name="colours", device=DEVICE), TRAIN, **options | {"budget": 800})
    assert all(weights.isfinite().all() for weights in adapter.prompt.parameters())


def test_the_encoder_runs_where_a_local_provider_is_told_to(models, tmp_path):
    def place(adapter):
        return next(adapter.encoder.parameters()).device.type

    options = {"method": "none", "encoder": models["encoder"]}
    assert place(fit(load_provider("local-clip", model=models["clip"]), TRAIN, **options)) == "simulated"
    on_cpu = load_provider("local-clip", model=models["clip"], device="cpu")
    assert place(fit(on_cpu, TRAIN, out=tmp_path, **options)) == "cpu"
    loaded = Adapter.load(tmp_path, on_cpu)
    loaded.predict(TEST[0])
    assert place(loaded) == "cpu"
