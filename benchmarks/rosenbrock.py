"""SPSA-GC, SPSA and RGF on the 100-dimensional Rosenbrock function, at equal evaluations.

Each takes its best step size and radius from one grid, on other starts than those reported. Nesterov's
method gets the true gradient, as many steps, and the same grid. BlackVIP's paper finds SPSA-GC close to
Nesterov, and under noise ahead of SPSA, which is ahead of RGF.
"""

import click
import torch
from torch import Tensor

from blackbox_adapt.fitting.randomness import generator
from blackbox_adapt.methods.components import make_optimiser
from blackbox_adapt.settings import Settings

from .common import print_markdown

DIMENSIONS = 100
NESTEROV = "nesterov"
#: Ten to a decade: momentum 0.9 makes steps ten times as long, and a grid without that ratio picks a winner.
STEP_SIZES = torch.logspace(-5.6, -2.6, 31)
RADII = (0.001, 0.01, 0.1)
TUNING_STARTS = 4


def rosenbrock(x: Tensor) -> Tensor:
    head, tail = x[..., :-1], x[..., 1:]
    return (100 * (tail - head.square()).square() + (1 - head).square()).sum(-1)


def descend(name: str, start: Tensor, sizes: Tensor, radius: float, noise: float, evaluations: int) -> Tensor:
    """The final loss over the first, from each row of `start` with its own step size."""
    random = generator("noise", float(start.sum()))
    # The update is linear in the gradient, so scaling that runs the whole grid of step sizes at once.
    values = {"radius": radius, "step_size": 1.0, "schedule": "power", "momentum": 0.9, "normalise": False}
    values["optimiser"] = "spsa-gc" if name == NESTEROV else name
    optimiser = make_optimiser(Settings.model_validate(values))
    x, steps = start.clone(), evaluations // optimiser.points
    for step in range(steps):
        if name == NESTEROV:
            point = x.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(rosenbrock(point).sum(), point)
        else:
            losses = rosenbrock(optimiser.ask(x, step, random))
            gradient = optimiser.tell(losses + noise * torch.randn(losses.shape, generator=random))
        x.grad = gradient * sizes[:, None]
        optimiser.update([x], step, steps)
    return (rosenbrock(x) / rosenbrock(start)).nan_to_num(torch.inf, torch.inf)


def starts(purpose: str, count: int) -> Tensor:
    """Uniform from -1 to 1, in double precision so that rounding adds no noise of its own."""
    return 2 * torch.rand(count, DIMENSIONS, generator=generator(purpose), dtype=torch.float64) - 1


def measure(name: str, noise: float, evaluations: int, seeds: int) -> list[str]:
    grid = starts("tuning", TUNING_STARTS).repeat(len(STEP_SIZES), 1)
    sizes = STEP_SIZES.repeat_interleave(TUNING_STARTS)
    scores: dict[tuple[float, float], float] = {}
    for radius in RADII[:1] if name == NESTEROV else RADII:
        means = descend(name, grid, sizes, radius, noise, evaluations).view(-1, TUNING_STARTS).mean(1)
        scores |= {
            (size, radius): mean for size, mean in zip(STEP_SIZES.tolist(), means.tolist(), strict=True)
        }
    size, radius = min(scores, key=scores.__getitem__)
    losses = descend(name, starts("reported", seeds), torch.full((seeds,), size), radius, noise, evaluations)
    low, median, high = losses.quantile(losses.new_tensor([0.25, 0.5, 0.75]), interpolation="nearest")
    return [
        f"{noise:g}",
        name,
        f"{median:.3g}",
        f"{low:.3g} to {high:.3g}",
        f"{int((losses > 1).sum())} of {seeds}",
        f"{size:.2g}",
        "-" if name == NESTEROV else f"{radius:g}",
    ]


@click.command(help=__doc__)
@click.option("--evaluations", default=10_000, show_default=True)
@click.option("--seeds", default=20, show_default=True, help="Starts to report.")
@click.option("--noise", "noises", multiple=True, default=[0.0, 1.0, 10.0], help="Its standard deviation.")
def main(evaluations: int, seeds: int, noises: tuple[float, ...]) -> None:
    cases = [(NESTEROV, 0.0)] + [(name, noise) for noise in noises for name in ("spsa-gc", "spsa", "rgf")]
    print_markdown(
        ["Noise", "Optimiser", "Normalised loss, median", "Quartiles", "Diverged", "Step size", "Radius"],
        (measure(name, noise, evaluations, seeds) for name, noise in cases),
    )


if __name__ == "__main__":
    main()
