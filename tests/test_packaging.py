"""The package as a user gets it: installed outside the checkout, with this environment's dependencies."""

import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = {"blackbox_adapt": "blackbox_adapt", "providers": "bbadapt_providers"}


def run(*command, cwd):
    environment = {
        key: value for key, value in os.environ.items() if not key.startswith(("PYTHONPATH", "GIT_"))
    }
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_source(folder):
    """Building in the checkout would leave files there, and could pick up stale ones."""
    for name in (*PACKAGES, "tests", "examples"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for path in [ROOT / "pyproject.toml", ROOT / "README.md", *ROOT.glob("LICEN[CS]E*")]:
        shutil.copy(path, folder)
    return folder


def wheel(source):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=source)
    return next(source.glob("dist/*.whl"))


def git_url(source):
    git = [
        "git",
        "-c",
        "user.name=Test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    ]
    for step in (["init"], ["add", "."], ["commit", "-m", "Source"]):
        run(*git, *step, cwd=source)
    return f"git+{source.as_uri()}"


def files(folder):
    return {
        path.relative_to(folder) for path in folder.rglob("*") if path.suffix in (".py", ".html", ".toml")
    }


@pytest.mark.parametrize("requirement", [wheel, git_url])
def test_an_installed_copy_fits(requirement, tmp_path):
    source, home = copy_source(tmp_path / "source"), tmp_path / "environment"
    venv.create(home, symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", vars={"base": home, "platbase": home})
    installed, scripts = Path(paths["purelib"]), Path(paths["scripts"])
    # A folder named in a .pth file has its own .pth files ignored, so an editable install stays out of reach.
    (installed / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    flags = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed", "--no-compile"]
    run(scripts / "python", "-m", "pip", "install", *flags, requirement(source), cwd=tmp_path)

    assert {path.name for path in installed.iterdir() if not path.suffix} == set(PACKAGES.values())
    for folder, package in PACKAGES.items():
        assert files(installed / package) == files(source / folder)
    shutil.rmtree(source, ignore_errors=True)
    where = "import blackbox_adapt as a, bbadapt_providers as b; print(a.__file__, b.__file__)"
    assert run(scripts / "python", "-c", where, cwd=tmp_path).count(str(installed)) == 2

    options = "--provider none --data demo --encoder pca --size 16 --out adapter --json"
    assert json.loads(run(scripts / "bbadapt", "fit", *options.split(), cwd=tmp_path))["accuracy"] > 0.7
    assert (tmp_path / "adapter/report.html").is_file()
