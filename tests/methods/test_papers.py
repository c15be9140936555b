"""What the defaults of the papers' methods add to the published algorithms."""

import pytest
import torch

from blackbox_adapt import Adapter, fit, from_function
from blackbox_adapt.core.pixels import to_float
from blackbox_adapt.methods import resolve_settings
from blackbox_adapt.methods.components import make_prompt
from blackbox_adapt.prompts import PromptShape
from tests.toys import colour_images


@pytest.mark.parametrize("cell", [224, 112])
def test_slopes_in_the_painted_cells_give_the_true_gradient_of_the_weights(cell):
    torch.manual_seed(0)
    settings = resolve_settings("blackvip", None, {"cell": cell, "start": "random"})
    prompt, features = make_prompt(settings, PromptShape(224, 2, 40)), torch.randn(6, 40)
    prompt.prepare(features)
    context, images, weights = prompt.context(features), torch.rand(6, 3, 224, 224), list(prompt.parameters())
    assert sum(each.numel() for each in weights) == 9920
    taste = torch.randn(6, 3, 224 // cell, 224 // cell)

    def loss(prompted):
        return (torch.nn.functional.avg_pool2d(prompted, cell) * taste).sum()

    code = prompt.code(context)
    point = code.detach().requires_grad_()
    (slopes,) = torch.autograd.grad(loss(prompt.render(point, images, context)), point)
    expected = torch.autograd.grad(loss(prompt(images, context)), weights)
    torch.testing.assert_close(torch.autograd.grad(code, weights, slopes), expected, atol=1e-3, rtol=1e-2)


def test_blackvip_paints_each_class_its_own_way_and_its_adapter_keeps_that(tmp_path):
    """The provider sees only the mean colour, which is the same for both classes."""
    ramp = torch.linspace(-0.3, 0.3, 32).expand(32, 32)

    def ramps(seed):
        noise = 0.05 * torch.randn(24, 32, 32, 3, generator=torch.Generator().manual_seed(seed))
        images = 0.5 + torch.stack([ramp, ramp.T] * 12)[..., None] + noise
        return list((255 * images.clamp(0, 1)).byte().numpy()), ["across", "down"] * 12

    provider = from_function(
        lambda pixels: 30 * to_float(pixels).mean((2, 3))[:, :2], kind="logits", labels=["across", "down"]
    )
    options = {"method": "blackvip", "encoder": "pca", "size": 32, "budget": 400, "out": tmp_path}
    assert fit(provider, ramps(0), test=ramps(1), **options).results["accuracy"] > 0.9
    assert Adapter.load(tmp_path, provider).evaluate(ramps(2))["accuracy"] > 0.9


@pytest.mark.parametrize(("choice", "labels"), [("prompted", [0, 1, 2]), ("ongoing", [3, 4, 5])])
def test_bar_can_end_with_the_labels_that_its_trained_program_gets(choice, labels):
    def scores(pixels):
        """A brighter border makes the colours clearer, and makes the last three labels the likelier ones."""
        images = to_float(pixels)
        border, colours = images[:, :, 0].mean((1, 2))[:, None], images[:, :, 8:24, 8:24].mean((2, 3))
        clarity = 10 * border * (colours - torch.tensor([0.2, 0, 0]))
        return torch.cat([clarity, clarity + border - 0.15], 1)

    provider = from_function(scores, kind="logits", labels=list("abcdef"))
    settings = {"labels_per_class": 1, "label_choice": choice}
    train = colour_images(8, noise=0.01)
    adapter = fit(provider, train, method="bar", size=32, budget=2000, settings=settings)
    assert adapter.readout.score_weight.any(1).nonzero()[:, 0].tolist() == labels


def test_bar_finishes_when_its_program_leaves_fewer_labels_than_classes():
    def best_label(pixels):
        colours, framed = to_float(pixels)[:, :, 8:24, 8:24].mean((2, 3)), pixels[:, 0].amax((1, 2)) < 60
        return [
            {"abc"[min(int(best), 2 - int(dark))]: 0.9}
            for best, dark in zip(colours.argmax(1), framed, strict=True)
        ]

    adapter = fit(from_function(best_label), colour_images(8), method="bar", size=32, budget=300)
    assert adapter.results["steps"] and adapter.readout.score_weight.any(0).all()
