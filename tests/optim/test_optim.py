import math

import pytest
import torch

from blackbox_adapt.optim import OPTIMISERS
from blackbox_adapt.settings import Tuning

SLOPES = torch.tensor([[1.0, -2.0, 0.5, 0.0], [0.0, 3.0, -1.0, 1.0]])
every_optimiser = pytest.mark.parametrize("name", OPTIMISERS)


def make(name, **tuning):
    return OPTIMISERS[name](Tuning(**tuning))


def estimate(optimiser, function, z, step=0):
    points = optimiser.ask(z, step, torch.Generator().manual_seed(step))
    assert points.shape == (optimiser.points, *z.shape)
    return optimiser.tell(function(points))


def descend(optimiser, function, x, steps):
    for step in range(steps):
        x.grad = estimate(optimiser, function, x, step)
        optimiser.update([x], step, steps)
    return x


def trajectory(optimiser, gradients):
    x, visited = torch.zeros(1), []
    for step, gradient in enumerate(gradients):
        x.grad = torch.tensor([gradient])
        optimiser.update([x], step, len(gradients))
        visited.append(float(x))
    return visited


def valley(x):
    return (torch.logspace(0, -2, 8) * (x - 1).square()).sum(-1)


@pytest.mark.parametrize(
    ("name", "distribution"), [("spsa", "rademacher"), ("spsa-gc", "segmented"), ("rgf", "rademacher")]
)
def test_estimates_are_unbiased_for_each_of_several_problems(name, distribution):
    optimiser = make(name, directions=50_000, distribution=distribution, radius=0.01)
    z = torch.full((2, 4), 0.5)
    found = estimate(optimiser, lambda x: (SLOPES * x + x.square()).sum(-1), z)
    torch.testing.assert_close(found, SLOPES + 2 * z, atol=0.1, rtol=0)


def test_two_sides_cancel_curvature_exactly():
    found = estimate(make("spsa", radius=0.5), lambda x: x.square().sum(-1), torch.tensor([[3.0]]))
    assert float(found) == pytest.approx(6.0)


def test_segmented_directions_stay_away_from_zero():
    sizes = (
        make("spsa", distribution="segmented", radius=1).ask(torch.zeros(1, 999), 0, torch.Generator()).abs()
    )
    assert 0.5 <= sizes.min() < 0.55 and 0.95 < sizes.max() <= 1


@every_optimiser
def test_the_radius_is_the_change_of_one_value_and_decays(name):
    points = make(name, radius=0.2, radius_decay=0.5).ask(torch.zeros(1, 50), 3, torch.Generator())
    assert float(points[-1].square().mean().sqrt()) == pytest.approx(0.1)


@every_optimiser
def test_randomness_comes_from_the_generator_alone(name):
    first, second = (estimate(make(name), valley, torch.zeros(1, 8)) for _ in range(2))
    assert torch.equal(first, second)


@every_optimiser
@pytest.mark.parametrize("noise", [0.0, 0.01])
def test_it_reaches_the_bottom_of_a_bowl(name, noise):
    random = torch.Generator().manual_seed(0)

    def bowl(x):
        return (x - SLOPES).square().sum(-1) + noise * torch.randn(x.shape[:-1], generator=random)

    optimiser = make(name, directions=4, radius=0.05, step_size=0.05)
    torch.testing.assert_close(descend(optimiser, bowl, torch.zeros(2, 4), 300), SLOPES, atol=0.1, rtol=0)


def test_momentum_crosses_a_flat_valley_sooner():
    tuning = {"directions": 8, "step_size": 0.03, "momentum": 0.9, "normalise": False}
    plain, corrected = (
        valley(descend(make(name, **tuning), valley, torch.zeros(1, 8), 200)) for name in ("spsa", "spsa-gc")
    )
    assert corrected < plain / 5


@pytest.mark.parametrize(
    ("name", "expected"),
    # Velocities 1, 2.5 and 0.25 give look-ahead steps of 1.5, 3.25 and -0.875.
    [("spsa", [-0.1, -0.3, -0.2]), ("rgf", [-0.1, -0.3, -0.2]), ("spsa-gc", [-0.15, -0.475, -0.3875])],
)
def test_updates_match_worked_values(name, expected):
    optimiser = make(name, step_size=0.1, last_step_size=0.1, momentum=0.5, normalise=False)
    assert trajectory(optimiser, [1.0, 2.0, -1.0]) == pytest.approx(expected)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_normalised_steps_ignore_the_scale_of_the_loss(scale):
    optimiser = make("spsa", step_size=0.1, last_step_size=0.1)
    second = 2 / math.sqrt((0.9 * 0.1 * 1 + 0.1 * 4) / (1 - 0.9**2))
    assert trajectory(optimiser, [scale, 2 * scale]) == pytest.approx([-0.1, -0.1 - 0.1 * second])


def test_a_flat_loss_moves_nothing():
    assert trajectory(make("spsa-gc"), [0.0, 0.0]) == [0.0, 0.0]


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [("power", [1 / 2, 1 / 3, 1 / 4, 1 / 5]), ("linear", [1, 0.8, 0.6, 0.4]), ("late", [1, 1, 1, 0.6])],
)
def test_schedules(schedule, expected):
    optimiser = make("spsa", schedule=schedule, step_size=1, last_step_size=0.2, step_decay=1)
    assert [optimiser.step_size(step, 4) for step in range(4)] == pytest.approx(expected)
