"""Each method's learned parameters, and the peak memory of a fit of one step, beside BlackVIP's Table 4.

On a CUDA GPU the peak is torch's allocation, at batch 128 as in the paper. Elsewhere it is the resident size
of a process of its own, at batch 8; `none`, which takes no step, shows what the models take by themselves.
"""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import click
import numpy as np
import torch

from blackbox_adapt import load_provider, plan_fit
from blackbox_adapt.core.pretrained import Checkpoint
from blackbox_adapt.data import class_texts, load_task
from blackbox_adapt.methods import METHODS
from blackbox_adapt.methods.components import make_prompt
from blackbox_adapt.prompts import PromptShape

from . import common
from .plain import PlainClip, PlainLoop, autocast
from .white_box import WHITE_BOX, white_box_settings

#: Parameters, and peak MB with ViT-B/16 on ImageNet.
PAPER = {
    "white-box-vp": ("69K", "11,937"),
    "bar": ("37K", "1,649"),
    "vp": ("69K", "1,665"),
    "blackvip": ("9K", "2,428"),
}
NAMES = (*METHODS, "white-box-vp")
_CLASSES = 10


def noise_images(count: int) -> tuple[list[np.ndarray], list[str]]:
    pixels = np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    return list(pixels), [str(number % _CLASSES) for number in range(count)]


def one_step(name: str, model: str, encoder: str | None, batch_size: int) -> int:
    """Returns the prompt's parameters. The papers' methods take their published settings."""
    data = noise_images(max(batch_size, _CLASSES))
    if name in WHITE_BOX:
        train = load_task(data, size=Checkpoint.find(model).model_input().size).train
        settings = white_box_settings(name, {"batch_size": batch_size})
        loop = PlainLoop(PlainClip(model, class_texts(train.classes)), train, settings)
        with autocast():
            loop.gradient_step(0, 1)
        return sum(weights.numel() for weights in loop.prompt.parameters())
    # The radius does not change the memory, and BAR's published one can round away.
    overrides = {"batch_size": batch_size, "epochs": 1, "radius": 0.05}
    job = plan_fit(
        load_provider("local-clip", model=model),
        data,
        method=name,
        preset="imagenet" if name in PAPER else None,
        settings=overrides | {"guarded": False, "search": False, "scale_to_budget": False},
        encoder=encoder if "encoder" in METHODS[name] else None,
        budget=1000 + 20 * len(data[0]),
    )
    size = job.run().manifest.size
    prompt = make_prompt(job.settings, PromptShape(size, _CLASSES, job.training.encoder.width))
    return sum(weights.numel() for weights in prompt.parameters())


def measure(name: str, model: str, encoder: str | None, batch_size: int) -> list[str]:
    with common.empty_cache():
        parameters = one_step(name, model, encoder, batch_size)
    if torch.cuda.is_available():
        peak = torch.cuda.max_memory_allocated()
    else:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return [name, f"{parameters:,}", f"{peak / 2**20:,.0f}", *PAPER.get(name, ("-", "-"))]


@click.command(help=__doc__)
@common.model_option()
@common.encoder_option
@click.option("--method", "methods", multiple=True, type=click.Choice(NAMES), default=NAMES)
@click.option("--batch-size", type=int)
def main(model: str, encoder: str | None, methods: tuple[str, ...], batch_size: int | None) -> None:
    on_gpu = torch.cuda.is_available()
    batch_size = batch_size or (128 if on_gpu else 8)
    peak = f"Peak {'GPU' if on_gpu else 'resident'} MB, batch {batch_size}"
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        common.print_markdown(
            ["Method", "Parameters", peak, "Paper's parameters", "Paper's GPU MB, batch 128"],
            (pool.submit(measure, name, model, encoder, batch_size).result() for name in methods),
        )


if __name__ == "__main__":
    main()
