"""Each fault of the benchmarks, on cuts of real photographs: the first proposal must bring them back."""

from functools import cache

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.datasets import load_sample_images

from benchmarks.faults import FAULTS, SIZE, Shot
from blackbox_adapt.core.pixels import to_float
from blackbox_adapt.corrections import Correction
from blackbox_adapt.proposals import Proposer
from blackbox_adapt.readouts.labels import Labels

COUNT = 16


@cache
def photographs():
    random, cuts = np.random.default_rng(0), []
    for number in range(COUNT):
        top, left = random.integers(200), random.integers(400)
        cut = load_sample_images().images[0][top : top + SIZE, left : left + SIZE]
        cuts.append(np.rot90(cut, number)[..., random.permutation(3)] / 255)
    return np.stack(cuts)


def eight_bit(images):
    return torch.from_numpy(np.rint(255 * np.clip(images, 0, 1)).astype(np.uint8))


def spoiled(fault):
    random, clean = np.random.default_rng(0), photographs()
    shots = (Shot(image, random, lambda: clean[random.integers(COUNT)]) for image in clean)
    return eight_bit([FAULTS[fault](shot) for shot in shots])


def proposer(pixels, glance=lambda pixels: torch.zeros(len(pixels), 0)):
    return Proposer(pixels, Labels.distinct(torch.arange(len(pixels)) % 2, 2), glance)


def error(pixels):
    return float((pixels[:4].float() - eight_bit(photographs()[:4])).abs().mean())


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("striped", "bands"),
        ("dark", "levels"),
        ("blue-cast", "balance"),
        ("specks", "specks"),
        ("grain", "noise"),
        ("flicker", "exposure"),
        ("stamped", "hide"),
        ("vignette", "lighting"),
        ("cluttered", "crop to 4%-48% across and 52%-96% down"),
        ("distant", "crop"),
        ("wandering", "follow"),
    ],
)
def test_a_fault_is_named_and_undone_without_an_encoder(fault, words):
    pixels = spoiled(fault)
    named = [each for each in proposer(pixels).repairs() if words in " ".join(each.describe())]
    assert min(error(each(pixels[:4])) for each in named) < 0.6 * error(pixels)


def test_sound_photographs_need_no_repair():
    assert [each.describe() for each in proposer(eight_bit(photographs())).repairs()] == []


@pytest.mark.parametrize("size", [1, 8])
@pytest.mark.parametrize("spread", [0, 1, 255])
def test_tiny_flat_and_random_images_give_usable_proposals(size, spread):
    random = torch.Generator().manual_seed(0)
    pixels = torch.randint(spread + 1, (COUNT, size, size, 3), generator=random).to(torch.uint8)
    proposing = proposer(pixels)
    for correction in proposing.repairs() + proposing.guesses(Correction())[0]:
        assert correction.render(to_float(pixels)).isfinite().all(), correction.describe()


def test_the_encoder_finds_a_subject_that_no_statistic_shows():
    images = np.random.default_rng(0).normal(0.5, 0.2, (40, 8, 8, 1)).repeat(3, 3)
    images[:, :3, 5:] += 0.15 * (-1.0) ** np.arange(40)[:, None, None, None]
    smooth = F.interpolate(torch.from_numpy(images).permute(0, 3, 1, 2), size=32, mode="bicubic")
    pixels = eight_bit(smooth.permute(0, 2, 3, 1).numpy())
    (crop, *_), *_ = (
        each.steps for each in proposer(pixels, lambda seen: seen.float().mean((1, 2))).repairs()
    )
    top, left, bottom, right = crop.values.tolist()
    assert top < 0.2 < bottom < 0.65 and 0.35 < left < 0.8 < right
