"""`predict --out`: rows as they come, and the same file however often it is cut short."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from blackbox_adapt import fit
from blackbox_adapt.data import Item
from blackbox_adapt.deploy import BulkJob, outputs
from blackbox_adapt.query import call
from tests.cli.test_commands import run
from tests.deploy.conftest import PRICE
from tests.toys import colour_images

FILES = ["rows.csv", "rows.jsonl", "rows.parquet"]


def read(path):
    if str(path).endswith(".parquet"):
        return pyarrow.parquet.read_table(path).to_pylist()
    lines = Path(path).read_text(encoding="utf-8").splitlines()
    return list(csv.DictReader(lines) if str(path).endswith(".csv") else map(json.loads, lines))


def predict(*arguments):
    return run("predict", "adapter", "photos", *arguments)


@pytest.mark.parametrize("file", FILES)
def test_a_file_holds_the_predictions_and_the_bill_is_the_servers_count(file, paid, server):
    Path("photos/broken.png").write_bytes(b"no image")
    result = predict("--out", file, "--top-k", 2, "--yes", "--json")
    bill = {"images_sent": server.images, "calls": server.requests, "cost_usd": server.images * PRICE}
    assert result.exit_code == 1 and "broken.png" in result.stderr
    assert (
        f"Answered 40 images. Sent {server.images} images in {server.requests} calls, for $" in result.stderr
    )
    assert {key: json.loads(result.stdout)[key] for key in bill} == pytest.approx(bill)
    expected = [each for each in paid.predict("photos") if not each.error]
    for row, each in zip(read(file), expected, strict=True):
        (label, confidence), (label_2, confidence_2) = each.top(2)
        assert list(row) == ["path", "label", "confidence", "label_2", "confidence_2"]
        assert (row["path"], row["label"], row["label_2"]) == (each.name, label, label_2)
        numbers = float(row["confidence"]), float(row["confidence_2"])
        assert numbers == pytest.approx((confidence, confidence_2), abs=1e-4)


@pytest.mark.skipif(os.name == "nt", reason="It needs signals.")
def test_a_killed_command_keeps_its_rows_and_its_cap(paid, server):
    command = ["predict", "adapter", "photos", "--out", "rows.csv", "--max-cost", "0.30"]
    with subprocess.Popen([sys.executable, "-m", "blackbox_adapt", *command]) as process:
        server.on_image = lambda count: count >= 24 and process.kill()
    server.on_image = None
    assert process.returncode == -signal.SIGKILL
    assert 8 <= len(read("rows.csv")) < 24

    assert "counts against --max-cost" in run(*command).stderr
    assert 24 <= server.images <= 30 and len(read("rows.csv")) < 30
    advised = json.loads(predict("--out", "rows.csv", "--dry-run", "--json").stdout)["max_cost_usd"]
    assert advised < 0.6 and predict("--out", "rows.csv", "--max-cost", advised).exit_code == 0
    assert Path("rows.csv").read_text() == predict("--yes").stdout


@pytest.mark.skipif(os.name == "nt", reason="It needs signals.")
@pytest.mark.parametrize("file", FILES)
def test_after_ctrl_c_every_paid_image_has_its_row(file, paid, server, request, monkeypatch):
    for grace in ("_SHORTEST_GRACE", "_LONGEST_GRACE"):
        monkeypatch.setattr(call, grace, 600)
    # A shell makes the commands that it starts in the background ignore Ctrl-C.
    request.addfinalizer(partial(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT)))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    main = threading.main_thread().ident
    once = iter([lambda: signal.pthread_kill(main, signal.SIGINT)])
    server.on_image = lambda count: count >= 31 and next(once, lambda: None)()
    # Rows are written in order, so a reply that overtook an unsent image would have to wait for the next run.
    result = predict("--out", file, "--yes", "-o", "concurrency=1")
    assert result.exit_code == 130 and f"The same command continues {file}" in result.stderr
    assert f"Sent {server.images} images" in result.stderr
    # The others were checks of the model.
    assert server.images - 4 <= len(read(file)) < 40
    assert predict("--out", file, "--yes").exit_code == 0
    assert [row["path"] for row in read(file)] == [each.name for each in paid.predict("photos")]


def test_a_finished_file_takes_new_images_under_a_new_cap(paid, server):
    shutil.move("photos/sea", "later")
    assert predict("--out", "rows.csv", "--max-cost", 0.32).exit_code == 0
    sent = server.images
    assert "Sent 0 images" in predict("--out", "rows.csv").stderr and server.images == sent
    shutil.move("later", "photos/sea")
    result = predict("--out", "rows.csv", "--max-cost", 0.2)
    assert result.exit_code == 0 and "already has rows for 27 of the 40 images" in result.stderr
    assert len({row["path"] for row in read("rows.csv")}) == len(read("rows.csv")) == 40


def test_rows_that_would_not_match_are_refused_and_left_alone(paid):
    predict("--out", "rows.csv", "--yes")
    rows = Path("rows.csv").read_text()
    fit(None, colour_images(3), encoder="pca", size=16, out="other")
    Path("mine.csv").write_text("path,label\n")
    refusals = {
        "another adapter": run("predict", "other", "photos", "--out", "rows.csv"),
        "another --abstain-below": predict("--out", "rows.csv", "--abstain-below", 0.5),
        "another --top-k": predict("--out", "rows.csv", "--top-k", 2),
        "no record beside it": predict("--out", "mine.csv"),
        "ends in .csv": predict("--out", "rows.txt"),
    }
    for cause, result in refusals.items():
        assert result.exit_code == 1 and cause in result.stderr
    assert (Path("rows.csv").read_text(), Path("mine.csv").read_text()) == (rows, "path,label\n")
    Path("rows.csv").write_text(rows.replace(",", ";"))
    assert "first line is not path,label,confidence" in predict("--out", "rows.csv").stderr
    Path("rows.csv").unlink()
    assert run("predict", "other", "photos", "--out", "rows.csv").exit_code == 0


def test_a_file_that_was_edited_keeps_its_corrections(paid):
    predict("--out", "rows.csv", "--yes")
    header, _, *rows = Path("rows.csv").read_text().replace(",sea,", ",corrected,").splitlines()
    Path("rows.csv").write_bytes("\r".join([header, *rows]).encode())
    assert "cannot be continued" in predict("--out", "rows.csv").stderr
    Path("rows.csv").write_bytes("\r\n".join([header, *rows]).encode("utf-8-sig"))
    assert "Answered 1 image." in predict("--out", "rows.csv", "--yes").stderr
    assert [row["label"] for row in read("rows.csv")][-14:] == ["corrected"] * 13 + ["brick"]


def test_only_rows_reach_stdout(paid, server):
    server.on_image = print
    assert len(predict("--yes").stdout.splitlines()) == 41


def test_one_file_has_one_writer(paid):
    refused = []
    job = BulkJob(paid, "photos/sea", "rows.csv")
    job.run(on_prediction=lambda _: refused or refused.append(predict("--out", "rows.csv", "--yes")))
    assert "Another command is writing" in refused[0].stderr
    assert len(read("rows.csv")) == 13


@pytest.fixture(scope="module")
def free():
    return fit(None, colour_images(3), encoder="pca", size=16)


NAMES = st.lists(st.text("=a,\"' \r\n\x1bé\udcff", min_size=1, max_size=3), min_size=1, max_size=6)


@pytest.mark.parametrize("file", FILES)
@settings(max_examples=8, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(names=NAMES, done=st.integers(0, 6), torn=st.integers(0, 9))
def test_a_kill_at_any_point_leads_to_the_same_file(
    file, free, tmp_path_factory, monkeypatch, names, done, torn
):
    monkeypatch.setattr(outputs, "_FIRST_REWRITE", 2)
    images = [Item(name, colour_images(1)[0][len(name) - 1]) for name in names]
    whole, killed = tmp_path_factory.mktemp("whole"), tmp_path_factory.mktemp("killed")
    seen = []

    def copy_what_a_kill_would_leave(prediction):
        seen.append(prediction)
        if len(seen) == done:
            shutil.copytree(whole, killed, dirs_exist_ok=True)

    BulkJob(free, images, whole / file).run(on_prediction=copy_what_a_kill_would_leave)
    for lines in [*killed.glob("rows.[cj]*"), *killed.glob(".*/after-*")]:
        lines.write_bytes(lines.read_bytes()[: -torn or None])
    job = BulkJob(free, images, killed / file)
    assert done > len(names) or len(job.pending) <= len(names) - done + bool(torn)
    job.run()
    for row, expected in zip(read(killed / file), read(whole / file), strict=True):
        assert row == pytest.approx(expected, abs=1e-4)
    assert not BulkJob(free, images, killed / file).pending
