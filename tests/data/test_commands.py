"""The loader as the commands show it."""

import json

from click.testing import CliRunner

from blackbox_adapt.cli import main

from .making import write
from .test_manifests import write_parquet

FIT = ["fit", "--provider", "none", "--encoder", "pca", "--size", "8"]


def run(*arguments):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments])
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_plan_names_the_classes_with_their_counts(tmp_path):
    write(tmp_path, "apple/0.png", "apple/1.png", "plum/2.png")
    assert "3 images in 2 classes: apple (2), plum (1)" in run(*FIT, "--data", tmp_path, "--dry-run")
    plan = json.loads(run(*FIT, "--data", tmp_path / "*", "--dry-run", "--json"))
    assert plan["class_counts"] == {"apple": 2, "plum": 1}


def test_evaluate_reads_what_predict_wrote(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, *(f"data/{name}/{index}.png" for name in ("-1", "+1", "=x") for index in range(3)))
    write(tmp_path, "new/a\r=1+1.png", "new/b;=2.png", "new/\x1b[2J.png", start=20)
    run(*FIT, "--data", "data", "--out", "adapter")
    text = run("predict", "adapter", "new")
    assert len(text.splitlines()) == 4 and "\x1b" not in text
    (tmp_path / "results").mkdir()
    (tmp_path / "results/out.csv").write_text(text, encoding="utf-8")
    assert json.loads(run("evaluate", "adapter", "--data", "results/out.csv", "--json"))["accuracy"] == 1


def test_images_inside_a_table_are_applied(tmp_path):
    table = write_parquet(tmp_path / "all.parquet", 0, [0, 1])
    run(*FIT, "--data", table, "--out", tmp_path / "adapter")
    run("apply", tmp_path / "adapter", table, "--out", tmp_path / "out")
    assert {path.stem for path in (tmp_path / "out").iterdir()} == {"all-parquet-row-0", "all-parquet-row-1"}
