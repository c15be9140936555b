import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from blackbox_adapt.cli import main
from tests.servers import KEY, Faults, PlainServer
from tests.servers.fixtures import loopback_only  # noqa: F401
from tests.toys import colour_images, write_folder

TOY = ["--provider", "tests.toys:named_colour_provider", "--encoder", "pca"]


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def run_apart(*arguments):
    command = [sys.executable, "-m", "blackbox_adapt", *map(str, arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folder(tmp_path / "data" / "train", *colour_images(8))
    write_folder(tmp_path / "data" / "test", *colour_images(5, seed=1))
    return tmp_path / "data"


def test_the_default_models_adapt_to_real_digits(tmp_path):
    from sklearn.datasets import load_digits

    digits = load_digits()
    rows = (digits.target < 4).nonzero()[0][:72]
    images, labels = (digits.images[rows] * 15).astype("uint8"), [str(label) for label in digits.target[rows]]
    train, test = (
        write_folder(tmp_path / "a", images[:32], labels[:32]),
        write_folder(tmp_path / "b", images[32:], labels[32:]),
    )
    arguments = [
        "--data",
        train,
        "--test",
        test,
        "--set",
        "probes=16",
        "--budget",
        40,
        "--out",
        tmp_path / "out",
    ]
    results = run_apart("fit", "--provider", "local-clip", *arguments, "--json")
    assert results["accuracy"] >= max(0.9, results["zero_shot_accuracy"] + 0.1)
    assert (
        run_apart("evaluate", tmp_path / "out", "--data", test, "--json")["accuracy"] == results["accuracy"]
    )


def test_fit_evaluate_and_predict(data):
    fitted = run("fit", *TOY, "--data", data, "--budget", 300, "--json")
    results = json.loads(fitted.stdout)
    assert "Without a provider, the local classifier gets" in fitted.stderr
    assert {
        "images_sent",
        "test_images_sent",
        "cache_hits",
        "cost_usd",
        "images_per_second",
    } <= results.keys()
    table = run("fit", *TOY, "--data", data, "--budget", 300).output
    assert "Nothing is sent" in table and "Plan" not in table
    assert all(text in table for text in ("Provider alone", "Local classifier", f"{results['accuracy']:.1%}"))
    assert (
        f"gets {results['accuracy']:.1%} of 15 images right"
        in run("evaluate", results["out"], "--data", data).stdout
    )

    shutil.copy(data / "test" / "red" / "red-14.png", "=sum.png")
    Path("broken.png").write_bytes(b"no image")
    predicted = run("predict", results["out"], "broken.png", "=sum.png", data / "test" / "blue")
    header, first, *others = csv.reader(predicted.stdout.splitlines())
    assert (header, first[:2], len(others)) == (["path", "label", "confidence"], ["'=sum.png", "red"], 5)
    assert predicted.exit_code == 1
    assert "broken.png" in predicted.stderr
    as_json = json.loads(run("predict", results["out"], "=sum.png", "--abstain-below", 1, "--json").stdout)
    assert [(row["path"], row["label"]) for row in as_json["predictions"]] == [("=sum.png", None)]


@pytest.mark.parametrize(
    "arguments",
    [
        ["--provider", "nope"],
        ["--provider", "http"],
        ["--provider", "no.module:factory"],
        [*TOY, "--budget", 5],
        [*TOY, "--set", "radios=1"],
        [*TOY, "--labels", "missing.csv"],
        [*TOY, "--encoder", "./missing"],
        [*TOY, "--out", "data/train/red/red-20.png"],
        ["--provider", "none", "--encoder", "none"],
    ],
    ids=str,
)
def test_a_mistake_gets_one_line(data, arguments):
    result = run("fit", "--data", data, *arguments)
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (1, "", 1)


def test_nothing_is_sent_without_consent(data):
    with PlainServer() as server:
        fit = ["fit", "--provider", "http", "-o", f"url={server.url}", "--data", data, "--encoder", "none"]
        fit += ["--method", "none", "--size", 32]
        assert "unknown price" in run(*fit).stderr
        fit += ["-o", "price=0.01", "--out", "out"]
        assert "Pass --max-cost or --yes" in run(*fit, "--budget", 30).stderr
        assert "$0.45" in run(*fit, "--budget", 30, "--dry-run", "--yes").stdout
        assert not server.images
        assert not Path("out").exists()
        assert json.loads(run(*fit, "--max-cost", 1, "--json").stdout)["cost_usd"] == pytest.approx(0.48)
        for command in (["evaluate", "out", "--data", data], ["predict", "out", data / "test"]):
            assert "Pass --max-cost or --yes" in run(*command, "--fresh").stderr
        assert server.images == 48


def test_someone_elses_adapter_reaches_no_host_and_holds_no_secret(data, tmp_path, monkeypatch):
    with PlainServer() as server:
        provider = ["--provider", "http", "-o", f"url={server.url}", "-o", f"api_key={KEY}"]
        fitted = run(
            "fit",
            *provider,
            "--data",
            data,
            "--encoder",
            "none",
            "--size",
            32,
            "--budget",
            24,
            "--out",
            "out",
            "-y",
        )
        assert KEY not in fitted.output
        assert not [
            path for path in Path("out").rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()
        ]
        predict = ["predict", "out", data / "test", "--yes"]
        assert run(*predict).exit_code == 0

        monkeypatch.setenv("BBADAPT_CACHE_DIR", str(tmp_path / "another user"))
        server.images = 0
        for extra in ([], ["-o", f"api_key={KEY}"]):
            refused = run(*predict, *extra)
            assert refused.exit_code == 1
            assert server.url in refused.stderr
        assert not server.images
        assert run(*predict, *provider).exit_code == 0
        assert server.images == 15


def test_light_commands_and_plain_mistakes_do_not_import_torch(tmp_path):
    (tmp_path / "fitted").mkdir()
    (tmp_path / "fitted" / "adapter.json").touch()
    script = """if True:
        import sys
        from blackbox_adapt.cli import main
        from click.testing import CliRunner
        for line in sys.argv[1:]:
            result = CliRunner().invoke(main, line.split())
            print(result.exit_code, result.output.split())
        print("torch" in sys.modules)
    """
    expected = {
        "--help": "Commands:",
        "providers": "local-clip",
        "cache info": "Replies",
        "fit": "Missing",
        "fit --provider nope --data demo": "Unknown",
        "fit --provider http -o url=http://127.0.0.1:1 --data demo --max-cost 1": "price",
        "predict . a.png": "adapter.json",
        "export fitted --out a.bin": "--format",
    }
    command = [sys.executable, "-c", script, *expected]
    *outputs, imported = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    assert all(word in output for word, output in zip(expected.values(), outputs, strict=True))
    assert [output[0] for output in outputs] == list("00021111")
    assert imported == "False"


def test_a_factorys_untyped_options_are_not_forgotten(data):
    fit = ["fit", "--provider", "tests.toys:shuffled_provider", "--data", data, "--encoder", "none"]
    fit += ["--method", "none", "--out", "out", "--json"]
    accuracy = json.loads(run(*fit, "-o", "order=201").stdout)["accuracy"]
    assert "differs in its provider" in run(*fit, "-o", "order=120").stderr
    assert "order. Give each with -o" in run("evaluate", "out", "--data", data).stderr
    assert (
        json.loads(run("evaluate", "out", "--data", data, "-o", "order=201", "--json").stdout)["accuracy"]
        == accuracy
    )


def test_a_fit_in_its_own_data_folder_resumes(data, monkeypatch):
    monkeypatch.chdir(data / "train")
    for out in ([], [], *2 * [["--out", "mine"]], *2 * [["--out", "."]]):
        assert run("fit", *TOY, "--data", ".", "--method", "none", *out).exit_code == 0


@pytest.mark.parametrize("out", ["train/red", "train", "test"])
@pytest.mark.parametrize("command", ["fit", "compare"])
def test_results_are_not_written_into_a_class_or_split(data, command, out):
    assert "a folder of its own" in run(command, *TOY, "--data", data, "--out", data / out).stderr
    assert not any(data.rglob("run"))


def test_a_comparison_beside_the_classes_does_not_become_one(data):
    command = ["compare", *TOY, "--data", data, "--methods", "vp", "--seeds", 0, "--budget", 80, "--json"]
    first, again = (json.loads(run(*command, "--out", data / "train/results").stdout) for _ in range(2))
    assert again["runs"] == first["runs"]


@pytest.mark.parametrize("dry_run", [[], ["--dry-run"]])
def test_a_finished_fit_repeats_its_notes_and_plans_nothing(data, dry_run):
    command = ["fit", *TOY, "--data", data, "--budget", 30]
    assert "goes without a prompt" in run(*command).output
    again = run(*command, *dry_run).output
    assert "goes without a prompt" in again and "Nothing is sent" in again and "Plan" not in again


def test_an_unfinished_fit_is_named_as_one(data):
    run("fit", *TOY, "--data", data, "--method", "none", "--out", "out")
    Path("out/adapter.json").unlink()
    assert "has not finished" in run("predict", "out", data).stderr


def test_the_amount_that_the_user_confirms_is_a_cap(data, monkeypatch):
    questions = []
    monkeypatch.setattr("blackbox_adapt.cli.options.ask", lambda question, _: questions.append(question))
    with PlainServer() as server:
        provider = ["--provider", "http", "-o", f"url={server.url}", "-o", "price=0.01", "-oconcurrency=1"]
        run(
            "fit",
            *provider,
            "--data",
            data,
            "--encoder",
            "none",
            "--method",
            "none",
            "--size",
            32,
            "--out",
            "out",
        )
        server.faults, server.images = Faults(share=0.8, kinds=(500,)), 0
        assert run("evaluate", "out", "--data", data, "--fresh").exit_code == 1
    assert "stops at $0.38" in questions[-1]
    assert 15 < server.images <= 38
