import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from sklearn.datasets import load_digits

from blackbox_adapt import fit, load_provider
from blackbox_adapt.export import export
from tests.tiny_models import save_classifier

EXAMPLES = Path(__file__).parents[1] / "examples"
WITHOUT_THE_PACKAGE = """
import runpy, sys
sys.modules.update(dict.fromkeys(["blackbox_adapt", "bbadapt_providers", "transformers", "torch"]))
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs an example, and gives the percentages that it printed."""

    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return [float(number) for number in re.findall(r"([\d.]+)%", capsys.readouterr().out)]

    return run


def test_a_fit_from_python(run, tmp_path):
    model = save_classifier(tmp_path / "model")
    accuracy, *confidences = run("fit_from_python.py", "--model", model, "--encoder", "pca")
    assert accuracy > 70
    assert len(confidences) == 3
    assert (tmp_path / "runs/from-python/report.html").exists()


def test_a_wrapped_function(run):
    without, with_prompt = run("wrapped_function.py")
    assert without < 20 and with_prompt > 85


def test_an_http_endpoint(run):
    assert run("http_endpoint.py")[0] > 70


def test_the_deployment_predicts_as_the_adapter_does(tmp_path):
    pytest.importorskip("onnxruntime")
    paths = [str(tmp_path / f"{number}.png") for number in range(12)]
    digits = load_digits()
    for path, digit in zip(paths, digits.images, strict=False):
        Image.fromarray((15 * digit).astype("uint8")).resize((50, 70)).save(path)
    with runpy.run_path(str(EXAMPLES / "http_endpoint.py"))["serving"]() as url:
        provider = load_provider("http", url=url)
        options = {"shots": 3, "size": 32, "budget": 150, "settings": {"mapping": "linear"}}
        data = (list((15 * digits.images[100:200]).astype("uint8")), digits.target[100:200].tolist())
        adapter = fit(provider, data, method="vp", rate=1000, **options)
        assert adapter.manifest.prompt_kept
        file = export(adapter, tmp_path / "prompt.onnx").preprocessor
        command = [sys.executable, "-c", WITHOUT_THE_PACKAGE, EXAMPLES / "deploy_export.py", file, *paths]
        output = subprocess.check_output([*command, "--url", url], text=True, timeout=120)
        expected = adapter.predict(paths, rate=1000)
    rows = [line.split("\t") for line in output.splitlines()]
    assert [row[1] for row in rows] == [each.label for each in expected]
    assert len({row[1] for row in rows}) > 2
    assert [float(row[2]) for row in rows] == pytest.approx([each.confidence for each in expected], abs=2e-3)
