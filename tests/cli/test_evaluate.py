import json

from click.testing import CliRunner

from blackbox_adapt import fit
from blackbox_adapt.cli import main
from tests.toys import SIZE, colour_images, write_folder


def test_each_threshold_shows_what_abstaining_there_gives(tmp_path):
    adapter = fit("none", colour_images(8), encoder="pca", size=SIZE)
    adapter.save(tmp_path / "adapter")
    images, labels = colour_images(15, seed=1, noise=0.08)
    words = [
        "evaluate",
        f"{tmp_path}/adapter",
        "--data",
        str(write_folder(tmp_path / "test", images, labels)),
    ]
    results = json.loads(CliRunner().invoke(main, [*words, "--json"]).stdout)
    lines = [line.split() for line in CliRunner().invoke(main, words).stdout.splitlines()]

    assert len({row["images"] for row in results["coverage"]}) > 3
    for row in (row for row in results["coverage"] if row["images"]):
        answers = zip(adapter.predict(images, abstain_below=row["threshold"]), labels, strict=True)
        right = [answer.label == label for answer, label in answers if answer.label]
        shares = [f"{len(right) / 45:.1%}", f"{sum(right) / len(right):.1%}"]
        assert [f"{row['threshold']:g}", str(len(right)), *shares] in lines
    bars = [line[-1] for line in lines if line[1:2] == ["to"]]
    for bar, row in zip(bars, results["reliability"], strict=True):
        assert (bar.count("#"), bar.index("|")) == (
            round(25 * row["accuracy"]),
            round(25 * row["confidence"]),
        )
