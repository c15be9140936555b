"""An adapter from someone else imports and downloads nothing unasked, and a damaged one can be made again."""

import json
import sys

import pytest
from click.testing import CliRunner

from blackbox_adapt import Adapter, BbadaptError, fit
from blackbox_adapt.cli import main
from blackbox_adapt.core.pretrained import Checkpoint
from tests.toys import colour_images, colour_provider, write_folder

TRAIN = colour_images(4)


def edit(folder, change):
    manifest = json.loads((folder / "adapter.json").read_text())
    change(manifest)
    (folder / "adapter.json").write_text(json.dumps(manifest))


@pytest.fixture
def no_downloads(monkeypatch):
    monkeypatch.setattr(Checkpoint, "find", lambda *_: pytest.fail("looked for a model"))


@pytest.mark.parametrize("dry_run", [[], ["--dry-run"]])
def test_repeating_a_fit_runs_nothing_that_its_folder_names(dry_run, tmp_path, monkeypatch, no_downloads):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "planted.py").write_text("Prompt = None")
    command = [
        "fit",
        "--provider",
        "tests.toys:named_colour_provider",
        "--method",
        "none",
        "--encoder",
        "none",
    ]
    command += ["--data", str(write_folder(tmp_path / "data", *TRAIN)), "--out", str(out := tmp_path / "out")]
    assert CliRunner().invoke(main, command).exit_code == 0
    for change in (
        lambda manifest: (
            manifest.update(prompt_kept=True) or manifest["settings"].update(prompt="planted:Prompt")
        ),
        lambda manifest: (
            manifest["settings"].update(prompt="none") or manifest["encoder"].update(name="some/one")
        ),
    ):
        edit(out, change)
        assert CliRunner().invoke(main, command + dry_run, catch_exceptions=False).exit_code == 0
    assert "planted" not in sys.modules


def test_a_strangers_encoder_or_local_model_is_not_fetched(tmp_path, no_downloads):
    fit(colour_provider(), TRAIN, method="none", encoder="none").save(tmp_path)
    local = {
        "spec": {"name": "local-hf", "options": {}},
        "identity": {"model": "some/one", "revision": "main"},
    }
    edit(tmp_path, lambda manifest: manifest["provider"].update(local))
    with pytest.raises(BbadaptError, match=r"some/one.*which you have not used here"):
        Adapter.load(tmp_path).predict(TRAIN[0])
    edit(tmp_path, lambda manifest: manifest["encoder"].update(name="some/one"))
    with pytest.raises(BbadaptError, match=r"would download the model 'some/one'.*--trust-code"):
        Adapter.load(tmp_path)


@pytest.mark.parametrize("name", ["adapter.json", "weights.safetensors"])
def test_repeating_the_fit_of_a_damaged_adapter_mends_it_from_the_cache(name, tmp_path):
    provider, options = colour_provider(name="colours", price=0.01), {"method": "vp", "budget": 200}
    before = fit(provider, TRAIN, out=tmp_path, **options).predict(TRAIN[0])
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:99])
    with pytest.raises(BbadaptError, match="repeat its fit"):
        Adapter.load(tmp_path)
    provider.sent.clear()
    fit(provider, TRAIN, out=tmp_path, **options)
    assert sum(provider.sent) <= 4
    assert Adapter.load(tmp_path, provider).predict(TRAIN[0]) == before
