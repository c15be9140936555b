"""`bbadapt providers`, and the example plugin."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import blackbox_adapt
from blackbox_adapt import load_provider
from blackbox_adapt.cli import main
from blackbox_adapt.core.registry import installed_providers
from blackbox_adapt.errors import UsageError
from tests.servers import Faults, PlainServer, colour_images

ROOT = Path(__file__).parents[2]


def providers(*arguments):
    return CliRunner().invoke(main, ["providers", *arguments])


def test_listing_imports_nothing_heavy():
    heavy = {"torch", "numpy", "requests", "boto3", "botocore", "google.auth", "transformers", "PIL"}
    script = (
        "import sys; from blackbox_adapt.cli import main; main(['providers'], standalone_mode=False);"
        f"sys.exit(' '.join({heavy} & sys.modules.keys()) or 0)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    assert set(installed_providers()) <= {line.split()[0] for line in result.stdout.splitlines() if line}
    assert all(word in result.stdout for word in ("api_key_env", "[required]", "[secret]", "NCHW|NHWC"))
    assert "Unavailable" not in result.stdout


@pytest.mark.parametrize("source", ["import a_missing_library", "raise SystemExit('no licence')", "def ("])
def test_a_broken_plugin_affects_only_itself(source, tmp_path, monkeypatch):
    (tmp_path / "broken_plugin.py").write_text(source)
    (metadata := tmp_path / "broken-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[bbadapt.providers]\nbroken = broken_plugin:Broken\n")
    monkeypatch.syspath_prepend(tmp_path)
    result = providers()
    (line,) = [line for line in result.output.splitlines() if "Unavailable" in line]
    assert result.exit_code == 0
    assert line.startswith("broken")
    assert "reinstall" in line
    assert "top_logprobs" in result.output


def test_a_missing_extra_names_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    assert providers().output.count("pip install boto3") == 3
    with pytest.raises(UsageError, match="`aws` extra"):
        load_provider("aws-rekognition")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "unknown price"),
        (["--max-cost", "1"], "needs a price"),
        (["-o", "price=0.01"], "--max-cost or --yes"),
        (["-o", "price=0.01", "--max-cost", "0.11", "--yes"], "buys 11"),
    ],
)
def test_check_spends_nothing_without_consent(arguments, message):
    with PlainServer() as server:
        result = providers("check", "http", "-o", f"url={server.url}", *arguments)
    assert (result.exit_code, server.images) == (1, 0)
    assert message in result.output


def test_check_reports_and_sets_the_exit_status():
    with PlainServer() as server:
        arguments = ["check", "http", "-o", f"url={server.url}", "-o", "price=0.01", "--max-cost", "0.12"]
        assert (providers(*arguments).exit_code, server.images) == (0, 12)
        server.faults = Faults(1, (401,))
        result = providers(*arguments)
    assert (result.exit_code, server.images) == (1, 13)
    assert "FAIL  shapes: HTTP 401" in result.output


def test_the_guide_shows_the_example():
    example = (ROOT / "examples" / "plugin" / "bbadapt_swatches.py").read_text()
    assert example in (ROOT / "docs" / "plugins.md").read_text()


def test_the_example_installs_passes_and_fits(tmp_path, monkeypatch):
    # A copy, because building writes into the source folder.
    source = shutil.copytree(ROOT / "examples" / "plugin", tmp_path / "source")
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
    ]
    environment = {**os.environ, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    subprocess.run([*pip, "--target", tmp_path / "site", source], check=True, env=environment, timeout=300)
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert "sharpness" in providers().output
    for name in ("swatches", "bbadapt_swatches:Swatches"):
        assert providers("check", name, "-o", "sharpness=4").exit_code == 0
    data, test = colour_images(8), colour_images(4, seed=1)
    provider = load_provider("swatches")
    adapter = blackbox_adapt.fit(
        provider, data, test=test, encoder="none", size=80, budget=300, seed=0, out=tmp_path / "out"
    )
    assert adapter.results["accuracy"] >= 0.9
