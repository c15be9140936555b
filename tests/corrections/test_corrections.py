import numpy as np
import pytest
import scipy.ndimage
import torch
from PIL import Image

from blackbox_adapt import corrections as c
from blackbox_adapt.core.pixels import calibration_cards, to_float, to_pixels
from blackbox_adapt.core.resize import Resize
from blackbox_adapt.corrections import Correction
from blackbox_adapt.corrections.filters import local_median
from blackbox_adapt.export.graphs import portable, runner, serialise

SIZE = 36
CARDS = to_pixels(calibration_cards(SIZE))


def follow(side):
    return c.Follow(torch.tensor([0, 0, 0, 1, side]).view(5, 1, 1).expand(5, SIZE, SIZE))


def every_kind():
    random = torch.Generator().manual_seed(0)
    return Correction(
        follow(0.9),
        c.Filter(1 - 0.3 * torch.rand(SIZE, SIZE, generator=random)),
        c.Despeckle(0.2),
        c.Denoise(torch.tensor([0.02, 0.01, 0.01])),
        c.Levels(torch.tensor([[0.0, 0.05, 0.1], [0.9, 1.0, 0.7]])),
        c.Crop((-0.1, 0.1, 1.1, 0.9)),
        c.Mask((torch.rand(SIZE, SIZE, generator=random) > 0.1).float()),
        c.Flatten(torch.stack([torch.full((3, SIZE, SIZE), 0.9), torch.zeros(3, SIZE, SIZE)])),
        c.Expose(4.0),
        c.Gamma(0.6),
        c.Saturation(1.5),
        c.Turn((20, 0)),
        c.Turn((90, 1)),
        c.Reorder((2, 0, 1)),
    )


def test_every_kind_of_step_exports_for_any_batch_size():
    format = "onnx"  # It is converted from the pt2 graph.
    module = torch.nn.Sequential(Resize(SIZE), every_kind())
    exported = runner(serialise(portable(module, SIZE), {"images": CARDS}, "pixels", format), format)
    for images in (CARDS[:1], torch.cat([CARDS, CARDS.flip(1)])):
        assert (exported(images).int() - module(images)).abs().max() <= 1
    assert module(CARDS).float().std() > 20


def test_stored_tensors_rebuild_the_same_steps_in_order():
    original = every_kind()
    rebuilt = Correction()
    rebuilt.load_state_dict(dict(sorted(original.state_dict().items())))
    assert rebuilt.describe() == original.describe()
    assert torch.equal(rebuilt(CARDS), original(CARDS))


@pytest.mark.parametrize(
    "step",
    [
        c.Crop((0, 0, 1, 1)),
        c.Filter(torch.ones(SIZE, SIZE)),
        c.Denoise(torch.full((3,), 1e-4)),
        c.Mask(torch.ones(SIZE, SIZE)),
        c.Turn((360, 0)),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_neutral_step_changes_no_pixel(step):
    assert torch.equal(Correction(step)(CARDS), CARDS)


@pytest.mark.parametrize("degrees", [90, 180, 270, 25])
def test_turns_are_clockwise(degrees):
    expected = np.array(Image.fromarray(CARDS[0].numpy()).rotate(-degrees, Image.Resampling.BILINEAR))
    difference = Correction(c.Turn((degrees, 0)))(CARDS[:1])[0].int() - torch.from_numpy(expected)
    assert difference[8:-8, 8:-8].abs().max() <= 1


def test_a_crop_is_pillows():
    expected = Image.fromarray(CARDS[0].numpy()).resize((SIZE, SIZE), box=(18, 9, 36, 27))
    difference = Correction(c.Crop((0.25, 0.5, 0.75, 1)))(CARDS[:1])[0].int() - torch.tensor(
        np.array(expected)
    )
    assert difference.abs().float().mean() < 0.5


def test_the_median_is_scipys():
    images = to_float(CARDS)
    expected = scipy.ndimage.median_filter(images.numpy(), (1, 1, 3, 3), mode="nearest")
    assert np.array_equal(local_median(images), expected)


def test_a_following_crop_centres_the_subject_wherever_it_is():
    images = torch.zeros(4, SIZE, SIZE, 3, dtype=torch.uint8)
    for image, (top, left) in zip(images, [(3, 20), (25, 5), (14, 14)], strict=False):
        image[top : top + 6, left : left + 6] = 255
    followed = Correction(follow(1 / 3))(images).int()
    assert (followed[:3] - followed[0]).abs().max() <= 1
    assert followed[0, 11:25, 11:25].min() > 240
    assert not followed[3].any()


def test_steps_describe_themselves():
    steps = [c.Levels(torch.tensor([[1.0] * 3, [0.0] * 3])), c.Reorder((2, 1, 0)), c.Turn((270, 0))]
    assert Correction(*steps, c.Crop((0.5, 0.1, 1, 0.6))).describe() == [
        "invert",
        "swap red and blue",
        "turn 90 degrees anticlockwise",
        "crop to 10%-60% across and 50%-100% down",
    ]
