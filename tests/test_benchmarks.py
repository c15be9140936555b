"""Rehearsals on tiny random models: they show that the benchmarks run, and measure nothing."""

import pytest
import torch
from click.testing import CliRunner

from benchmarks import (
    ablation,
    aspect,
    baselines,
    labels,
    memory,
    paper,
    prediction,
    prompts,
    query_layer,
    rate_limit,
    rosenbrock,
    routing,
    speed,
    unfamiliar,
    white_box,
)
from benchmarks.plain import PlainClip, PlainLoop
from blackbox_adapt import load_provider
from blackbox_adapt.core.pixels import to_float
from blackbox_adapt.data import load_task
from tests.tiny_models import save_classifier, save_clip, save_vit
from tests.toys import CLASSES, as_tensor, colour_images, write_folder


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return save_clip(tmp_path_factory.mktemp("clip"))


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    return save_vit(tmp_path_factory.mktemp("vit"))


@pytest.fixture
def data(tmp_path):
    write_folder(tmp_path / "eurosat/train", *colour_images(2))
    write_folder(tmp_path / "eurosat/test", *colour_images(2, seed=1))
    return tmp_path / "eurosat"


def run(benchmark, options, *words):
    result = CliRunner().invoke(benchmark.main, [*options.split(), *map(str, words)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def table(output):
    return [line[2:-2].split(" | ") for line in output.splitlines() if line.startswith("| ")][1:]


def test_rosenbrock():
    assert rosenbrock.rosenbrock(torch.stack([torch.ones(100), torch.zeros(100)])).tolist() == [0, 99]
    rows = table(run(rosenbrock, "--evaluations 40 --seeds 3 --noise 0"))
    assert [row[1] for row in rows] == ["nesterov", "spsa-gc", "spsa", "rgf"]
    assert all(float(row[2]) < 1 for row in rows)


def test_the_plain_model_agrees_with_the_provider(clip):
    pixels = as_tensor(colour_images(1)[0])
    expected = load_provider("local-clip", model=clip).with_texts(CLASSES).predict(pixels)
    torch.testing.assert_close(PlainClip(clip, CLASSES)(to_float(pixels)), expected, atol=1e-3, rtol=0)


def test_true_gradients_lower_the_loss(clip):
    train, model = load_task(colour_images(2), size=32).train, PlainClip(clip, CLASSES)
    loop = PlainLoop(model, train, white_box.white_box_settings("white-box-vp", {}))

    def loss():
        return torch.nn.functional.cross_entropy(
            model(loop.prompt(to_float(train.pixels), None)), train.targets
        )

    before = loss()
    white_box.train(loop, 60, 0.1)
    assert loss() < before


def test_aspect(clip, data):
    rows = table(run(aspect, "--count 4 --strip", data, "--frame", data, "--model", clip))
    assert [(row[0], row[1]) for row in rows] == [
        ("eurosat, strip", "4"),
        ("eurosat, frame", "4"),
        ("All", "8"),
    ]


def test_white_box(clip, data, tmp_path):
    models = ["--model", clip, "--classifier", save_classifier(tmp_path / "model")]
    rows = table(run(white_box, "--budget 48 --seeds 1 --set cell=16", data, *models))
    assert [row[:2] for row in rows] == [["white-box-vp", "12"], ["white-box-ar", "12"]]


def test_prediction(clip, vit, data, tmp_path):
    words = [data.parent, "eurosat", "--model", clip, "--encoder", vit, "--out", tmp_path / "out"]
    assert [row[1] for row in table(run(prediction, "--accuracy", *words))] == ["6", "6"]
    assert all(float(speed) > 0 for speed in table(run(prediction, "--baseline-images 2", *words))[0][1:3])


def test_ablation(clip, vit, data, tmp_path):
    options = "--budget 40 --seeds 1 --kind self-supervised"
    rows = table(
        run(ablation, options, data, "--model", clip, "--self-supervised", vit, "--out", tmp_path / "o")
    )
    assert [row[3] for row in rows] == ["47.9%", "69.4%", "73.1%"]


def test_baselines(tmp_path):
    for part, seed in (("train", 0), ("test", 1)):
        images, labels = colour_images(3, seed=seed)
        write_folder(tmp_path / "malaria" / part, images[:6], labels[:6])
    words = [tmp_path, "--classifier", save_classifier(tmp_path / "model"), "--out", tmp_path / "out"]
    ((_, before, after, gain),) = table(
        run(baselines, "--budget 60 --seeds 1", words[0], "bar:malaria", *words[1:])
    )
    assert float(gain.split()[0]) == pytest.approx(float(after) - float(before), abs=0.11)


def test_paper(clip, data, tmp_path):
    words = [data.parent, "--model", clip, "--encoder", "pca", "--seeds", 1, "--out", tmp_path / "out"]
    assert "eurosat: at most 903,072 more images" in run(paper, "--dry-run", *words)
    rows = table(run(paper, "--budget 80 --size 128", *words))
    assert [(row[1], row[4]) for row in rows[::3]] == [("zero-shot", "47.9%"), ("blackvip", "73.1%")]


@pytest.mark.parametrize(("name", "parameters"), [("vp", "1,344"), ("white-box-vp", "1,344"), ("none", "0")])
def test_memory(clip, name, parameters):
    assert memory.measure(name, clip, "pca", 4)[:2] == [name, parameters]


def test_speed(clip):
    options = "--encoder pca --shots 1 --batch-size 2 --images 40 --small 3 --large 0 --repeats 1"
    rows = table(run(speed, options, "--model", clip))
    assert len(rows) == 9 and all(row[4].endswith("x") for row in rows[:4])


def test_query_layer():
    rows = table(run(query_layer, "--images 4 --entries 10000"))
    assert [row[0] for row in rows] == 4 * ["0"] + 4 * ["10,000"]


def test_rate_limit():
    rows = table(run(rate_limit, "--encoder pca --rate 200 --seconds 1"))
    assert [row[0] for row in rows[:3]] == ["The query layer", "`fit`", "`predict`"]
    assert all(float(row[2]) > 0 for row in rows)


def test_labels(clip, data):
    write_folder(data / "train", *colour_images(6, seed=2))
    words = [data.parent, "eurosat", "--model", clip]
    suspects = table(run(labels, "suspects --encoder pca --seeds 1 --shots 4", *words))
    assert [row[:2] for row in suspects] == [["eurosat", "12"], ["**mean**", "12"]]
    picks = table(run(labels, "picks --encoder pca --seeds 1 --labels-a-class 3", *words))
    assert [len(row) for row in picks] == [5, 5]


def test_routing_and_unfamiliar_images(tmp_path, clip, monkeypatch):
    # A random model gives every image one label, which a fit refuses.
    monkeypatch.delitem(routing.CASES, "4 shots, taught, label only")
    for number, name in enumerate(("cars", "logos")):
        write_folder(tmp_path / name / "train", *colour_images(6, seed=number))
        write_folder(tmp_path / name / "test", *colour_images(2, seed=number + 2))
    options = f"--seeds 1 --encoder pca --model {clip}"
    rows = table(run(routing, f"{options} --sets cars --out {tmp_path / 'runs.jsonl'}", tmp_path))
    assert [row[0] for row in rows[::2]] == list(routing.CASES)
    assert [row[0] for row in table(run(unfamiliar, f"{options} --sets cars,logos", tmp_path))][
        -1
    ] == "**mean**"


def test_prompts(clip, data, tmp_path):
    words = [
        data.parent,
        "eurosat:dark+sideways",
        "--model",
        clip,
        "--encoder",
        "pca",
        "--out",
        tmp_path / "out",
    ]
    rows = table(run(prompts, "--seeds 1 --run default --run always-steps", *words))
    assert [row[1] for row in rows] == ["default", "always-steps"]
