"""A fit and a long `predict`, killed now and then, against a service that misbehaves in many ways at once.

Both are run first against the same service in good health, which gives the labels and the bill to match.
"""

import csv
import multiprocessing
import os
import random
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import click
import numpy as np
from PIL import Image

from blackbox_adapt import cli
from blackbox_adapt.query import retry
from tests.servers import Faults, colour_images
from tests.servers.unruly import ODD_REPLIES, UnrulyServer

from . import common

SIZE = 32
#: Of the requests, beside the images that always fail and those that go over the service's limit.
FAULT_SHARE = 0.02
FAULTS = (429, 500, "reset", "stall", "html", *ODD_REPLIES)
CONDITIONS = HEALTHY, UNRULY, SWAPPED = "Healthy", "Unruly", "Unruly, and another model for a while"
_MOST_RUNS = 30


@dataclass(frozen=True)
class Scenario:
    images: int = 5000
    shots: int = 32
    kills: int = 5
    #: Images that always get HTTP 400, and as many again that always get 500.
    bad: int = 5
    limit: int | None = 100
    seed: int = 0
    #: Scales the waits between retries, and the length of the outage.
    slowness: float = 1.0
    options: tuple[str, ...] = ()


@dataclass
class Outcome:
    #: Every label that any run printed, killed ones included, and the last run's.
    wrong: set[str] = field(default_factory=set)
    answered: set[str] = field(default_factory=set)
    good: set[str] = field(default_factory=set)
    #: How each run ended: its exit status, or minus the signal.
    exits: list[int] = field(default_factory=list)
    scored: int = 0
    not_throttled: int = 0
    #: One answer for each image that can get one.
    minimum: int = 0


def run_command(words: list[str], cache: Path, output: Path, slowness: float) -> None:
    """`bbadapt WORDS`, for a process that is forked with the package already imported."""
    os.environ["BBADAPT_CACHE_DIR"] = str(cache)
    retry.BACKOFF = retry.Backoff(first=slowness, longest=30 * slowness)
    sys.stdout = output.open("w", buffering=1)
    sys.stderr = output.with_suffix(".log").open("a", buffering=1)
    cli.main(words)


def _write(folder: Path, count: int, seed: int) -> dict[str, np.ndarray]:
    """By path, in folders that are named after their classes."""
    images, labels = colour_images(-(-count // 3), seed=seed, size=SIZE)
    paths = [folder / label / f"{number}.png" for number, label in enumerate(labels[:count])]
    for path, image in zip(paths, images, strict=False):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return dict(zip(map(str, paths), images, strict=False))


class Trial:
    """One user's folder, cache and commands, and what befalls them after so many images have been scored."""

    def __init__(self, server: UnrulyServer, folder: Path, slowness: float) -> None:
        self.server, self.folder, self._slowness = server, folder, slowness
        self.events: dict[int, Callable[[], None]] = {}
        self.exits: list[int] = []
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([__name__, "blackbox_adapt.fitting.api"])
        server.on_scored = self._on_scored
        folder.mkdir()

    def kill(self) -> None:
        self._process.kill()

    def swap(self) -> None:
        """Another model, until a run has stopped because of it."""
        self.server.swapped = True

    def outage(self) -> None:
        self.server.stuck = ODD_REPLIES["cold"]
        threading.Timer(8 * self._slowness, setattr, (self.server, "stuck", None)).start()

    def repeat(self, *words: object, until: str) -> Iterator[str]:
        """Run a command until it succeeds or ends by saying `until`, and yield each run's output."""
        output = self.folder / "output.txt"
        for _ in range(_MOST_RUNS):
            arguments = (list(map(str, words)), self.folder / "cache", output, self._slowness)
            self._process = self._context.Process(target=run_command, args=arguments)
            self._process.start()
            self._process.join()
            self.exits.append(self._process.exitcode or 0)
            log = output.with_suffix(".log")
            said = log.read_text()
            log.unlink()
            yield output.read_text()
            if self.exits[-1] == 0 or (self.exits[-1] == 1 and until in said):
                return
            if "model has changed" in said and self.server.swapped:
                self.server.swapped = False
            elif self.exits[-1] > 0:
                click.echo(f"A run ended with: {said.splitlines()[-1]}", err=True)
        raise click.ClickException(f"{words[0]} did not finish in {_MOST_RUNS} runs.")

    def _on_scored(self, scored: int) -> None:
        for moment in [moment for moment in self.events if moment <= scored]:
            self.events.pop(moment)()


def soak(scenario: Scenario, folder: Path, conditions: Sequence[str]) -> Iterator[Outcome]:
    """An outcome for each of the `CONDITIONS` that is named."""
    train = _write(folder / "train", 3 * scenario.shots, scenario.seed)
    new = _write(folder / "new", scenario.images, scenario.seed + 1)

    def run(server: UnrulyServer, condition: str) -> Outcome:
        troubled = condition != HEALTHY
        trial, draw = Trial(server, folder / condition, scenario.slowness), random.Random(scenario.seed)
        bad = [*draw.sample(sorted(train), 2), *draw.sample(sorted(new), 2 * scenario.bad)] * troubled
        for number, path in enumerate(bad):
            server.always_fail((train | new)[path], (400, 500)[number % 2])
        if troubled:
            later = (
                [trial.kill] * (scenario.kills - 1) + [trial.outage] + [trial.swap] * (condition == SWAPPED)
            )
            moments = draw.sample(range(len(train) + 40, len(train) + scenario.images - 40), len(later))
            trial.events = {len(train) // 2: trial.kill, **dict(zip(moments, later, strict=True))}
        options = [f"-o{option}" for option in (f"url={server.url}", *scenario.options)]
        fit = ["fit", "--provider", "http", *options, "--data", folder / "train", "--size", SIZE, "--yes"]
        list(trial.repeat(*fit, "--encoder", "none", "--out", trial.folder / "adapter", until="is finished"))
        outcome = Outcome(good=set(new) - set(bad), exits=trial.exits, minimum=len(train | new) - len(bad))
        predict = ["predict", trial.folder / "adapter", folder / "new", "--yes"]
        for output in trial.repeat(*predict, until="got no answer"):
            rows = list(csv.DictReader(output.rpartition("\n")[0].splitlines()))
            outcome.wrong |= {row["path"] for row in rows if row["label"] != Path(row["path"]).parent.name}
            outcome.answered = {row["path"] for row in rows}
        outcome.scored = server.scored
        outcome.not_throttled = server.images - server.throttled - server.injected[429]
        return outcome

    faults = Faults(FAULT_SHARE, FAULTS, scenario.seed, stall=scenario.slowness, retry_after="0.1")
    for condition in conditions:
        troubles = {} if condition == HEALTHY else {"faults": faults, "noise": 0.03, "limit": scenario.limit}
        with UnrulyServer(**troubles) as server:
            yield run(server, condition)


@click.command(help=__doc__)
@click.option("--images", default=5000, show_default=True, help="To predict.")
@click.option("--seed", default=0, show_default=True)
def main(images: int, seed: int) -> None:
    def row(name: str, outcome: Outcome) -> list[str]:
        bills = (f"{n:,} ({n / outcome.minimum - 1:+.1%})" for n in (outcome.scored, outcome.not_throttled))
        answered = f"{len(outcome.good & outcome.answered):,} of {len(outcome.good):,}"
        return [name, str(len(outcome.exits)), str(len(outcome.wrong)), answered, *bills]

    columns = ["Service", "Runs", "Wrong labels", "Good images answered", "Images scored", "Not throttled"]
    with common.empty_cache() as folder:
        outcomes = soak(Scenario(images=images, seed=seed), folder, CONDITIONS)
        common.print_markdown(columns, map(row, CONDITIONS, outcomes))


if __name__ == "__main__":
    main()
