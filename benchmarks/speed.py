"""The product's speed over a baseline measured in the same run, and the start-up of its light commands.

Loading a model is never timed. Sizes that are left out suit the machine: see `GPU_SIZES` and `CPU_SIZES`.
"""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import click
import torch
from torch import Tensor

from blackbox_adapt import Provider, load_provider, plan_fit
from blackbox_adapt.core.pixels import to_float, to_pixels
from blackbox_adapt.core.pretrained import best_device
from blackbox_adapt.data import class_texts
from blackbox_adapt.fitting.job import Job
from blackbox_adapt.fitting.plan import TEST_CARDS

from . import common
from .plain import PlainClip, PlainLoop, autocast

GPU_SIZES = {"batch_size": 128, "images": 51_200, "small": 5000, "large": 5000, "sample": 5000}
CPU_SIZES = {"batch_size": 8, "images": 640, "small": 5000, "large": 5000, "sample": 200}
DEMO_CLASSES = 10
JPEG_SHAPES = {"small": (320, 240), "large": (4000, 3000)}
LIGHT_COMMANDS = ("--help", "providers", "cache info", "fit --provider unknown --data demo")
PARTS = ("blackvip", "gated", "predict", "start-up")


def seconds(work: Callable[..., object], *arguments: Any) -> float:
    started = time.perf_counter()
    work(*arguments)
    if best_device().type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter() - started


@dataclass
class Bench:
    model: str
    encoder: str | None
    shots: int
    sizes: dict[str, int]
    folder: Path
    on_gpu: bool

    @cached_property
    def provider(self) -> Provider:
        batch_size = self.sizes["batch_size"]
        return load_provider("local-clip", model=self.model, compile=self.on_gpu, batch_size=batch_size)

    def blackvip(self) -> Iterator[list[str]]:
        job = self._job(
            method="blackvip", preset="eurosat", settings={"batch_size": self.sizes["batch_size"]}
        )
        loop = PlainLoop(
            PlainClip(self.model, class_texts(job.task.train.classes)), job.task.train, job.settings
        )
        steps = max(1, self.sizes["images"] // loop.step_images)

        def plain(count: int) -> None:
            for number in range(count):
                with autocast():
                    loop.estimated_step(number, count)

        seconds(plain, 1)
        baseline = steps * loop.step_images / seconds(plain, steps)
        yield _row("blackvip", self._training_speed(job), "plain loop", baseline, "3x on a GPU")

    def gated(self) -> Iterator[list[str]]:
        # Unguarded, it cannot stop early. The search is left out because the cache answers part of it.
        job = self._job(method="gated", settings={"guarded": False, "search": False})
        bare: Any = PlainClip(self.model, class_texts(job.task.train.classes))
        pixels = job.task.train.pixels
        batch = to_float(pixels[torch.arange(self.sizes["batch_size"]) % len(pixels)]).to(best_device())
        if self.on_gpu:
            bare, batch = torch.compile(bare.half(), mode="reduce-overhead", dynamic=False), batch.half()
        baseline, ours = self._model_speed(bare, batch), self._training_speed(job)
        if self.on_gpu:
            yield _row("gated", ours, "bare compiled model", baseline, "0.85x")
            return
        yield _row("gated", ours, "float32 forward pass", baseline, "2x")
        assert job.provider is not None
        fastest = self._model_speed(job.provider.predict, to_pixels(batch))
        yield _row("gated", ours, "bare model at the same precision", fastest, "0.85x")

    def predict(self) -> Iterator[list[str]]:
        from transformers import pipeline

        adapter = self._job(method="gated").run()
        used = {"prompt": adapter.results["prompt_kept"], "encoder": adapter.encoder.width}
        parts = " and ".join(name for name, present in used.items() if present) or "readout"
        classifier = pipeline("zero-shot-image-classification", model=self.model, device=best_device())
        options = {"candidate_labels": class_texts(adapter.classes), "hypothesis_template": "{}"}

        def zero_shot(paths: list[str]) -> None:
            classifier(paths, batch_size=self.sizes["batch_size"], **options)

        warm_up = common.write_jpegs(self.folder / "warm-up", 2, (64, 64))
        adapter.predict(warm_up, send="all")
        zero_shot(warm_up)
        for name, shape in JPEG_SHAPES.items():
            if paths := common.write_jpegs(self.folder / name, self.sizes[name], shape):
                sample = paths[: self.sizes["sample"]]
                ours = len(paths) / seconds(partial(adapter.predict, send="all"), paths)
                theirs = len(sample) / seconds(zero_shot, sample)
                work = f"predict with {parts}, {len(paths):,} JPEGs of {shape[0]} x {shape[1]}"
                yield _row(work, ours, "zero-shot pipeline", theirs, "2x" if self.on_gpu else "1.5x")

    def _job(self, **options: Any) -> Job:
        passes_and_reserve = 2 * DEMO_CLASSES * self.shots + TEST_CARDS + 2 * self.sizes["batch_size"]
        budget = self.sizes["images"] + passes_and_reserve
        job = plan_fit(
            self.provider, "demo", shots=self.shots, encoder=self.encoder, budget=budget, **options
        )
        # Scoring the demo's test images would only take time.
        return replace(job, task=replace(job.task, test=None))

    @torch.no_grad()
    def _model_speed(self, model: Callable[[Tensor], object], batch: Tensor) -> float:
        def forward(count: int) -> None:
            for _ in range(count):
                model(batch)

        # A CUDA graph is recorded on the second call.
        seconds(forward, 3)
        batches = max(1, self.sizes["images"] // len(batch))
        return batches * len(batch) / seconds(forward, batches)

    def _training_speed(self, job: Job) -> float:
        results = job.run().results
        if not results["steps"]:
            raise click.UsageError("The fit took no step. Raise --images.")
        return results["images_per_second"]


def _row(work: str, speed: float, baseline: str, baseline_speed: float, target: str) -> list[str]:
    return [
        work,
        f"{speed:,.1f}",
        baseline,
        f"{baseline_speed:,.1f}",
        f"{speed / baseline_speed:.2f}x",
        target,
    ]


def start_up(repeats: int) -> Iterator[list[str]]:
    """The fastest of several starts. The last command is a usage error."""
    for command in LIGHT_COMMANDS:
        words = [sys.executable, "-m", "blackbox_adapt", *command.split()]
        best = min(seconds(lambda w: subprocess.run(w, capture_output=True), words) for _ in range(repeats))
        yield [f"bbadapt {command}", f"{best:.2f}", "under 0.5"]


@click.command(help=__doc__)
@common.model_option()
@common.encoder_option
@click.option("--only", "parts", multiple=True, type=click.Choice(PARTS), default=PARTS)
@click.option("--shots", type=int, help="Of the demo digits. [default: 16 on a GPU, else 4]")
@click.option("--batch-size", type=int)
@click.option("--images", type=int, help="For each training loop and its baseline.")
@click.option("--small", type=int, help="Small JPEGs to predict.")
@click.option("--large", type=int, help="12-megapixel JPEGs to predict; each takes about 2 MB of disk.")
@click.option("--sample", type=int, help="Of those JPEGs, the most that the slower pipeline is timed on.")
@click.option("--repeats", default=5, show_default=True, help="Starts of each light command.")
def main(
    model: str,
    encoder: str | None,
    parts: tuple[str, ...],
    shots: int | None,
    repeats: int,
    **given: int | None,
) -> None:
    on_gpu = best_device().type == "cuda"
    sizes = (GPU_SIZES if on_gpu else CPU_SIZES) | {key: n for key, n in given.items() if n is not None}
    hardware = (
        torch.cuda.get_device_name() if on_gpu else f"{best_device()}, {torch.get_num_threads()} threads"
    )
    click.echo(f"{model} on {hardware}\n")
    with common.empty_cache() as folder:
        bench = Bench(model, encoder, shots or (16 if on_gpu else 4), sizes, folder, on_gpu)
        if timed := [part for part in parts if part != "start-up"]:
            columns = ["Work", "Images a second", "Baseline", "Its images a second", "Ratio", "Target"]
            common.print_markdown(columns, (row for part in timed for row in getattr(bench, part)()))
            click.echo()
        if "start-up" in parts:
            common.print_markdown(["Command", "Seconds", "Target"], start_up(repeats))


if __name__ == "__main__":
    main()
