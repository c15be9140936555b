"""Small tasks and providers that react to real pixels, for tests that need no model."""

import zlib

import numpy as np
import torch
from PIL import Image

from blackbox_adapt import from_function

CLASSES = ["blue", "green", "red"]
SIZE = 32


def colour_images(per_class, seed=0, noise=0.05, signal=0.12):
    """Reddish, greenish and bluish noise under a red cast, which `colour_provider` cannot see past."""
    random = np.random.default_rng(seed)
    images, labels = [], []
    for name, channel in zip(CLASSES, (2, 1, 0), strict=True):
        for _ in range(per_class):
            colour = np.array([0.6, 0.4, 0.4]) + signal * np.eye(3)[channel] + random.normal(0, noise, 3)
            pixels = colour + random.normal(0, 0.03, (SIZE, SIZE, 3))
            images.append((255 * pixels.clip(0, 1)).astype(np.uint8))
            labels.append(name)
    return images, labels


def colour_logits(images):
    return 20 * (images.float().mean((1, 2)) / 255).flip(1)


def noise(images):
    """Logits that are repeatable, and unrelated to the class."""
    seeds = [zlib.crc32(image.numpy().tobytes()) for image in images]
    return torch.tensor(np.array([np.random.default_rng(seed).normal(size=3) for seed in seeds])).float()


def colour_provider(function=colour_logits, **info):
    """`.sent` lists the size of each batch that it was sent."""
    sent = []

    def predict(images):
        sent.append(len(images))
        return function(images)

    provider = from_function(predict, **{"kind": "logits", "labels": CLASSES, "image_size": SIZE} | info)
    provider.sent = sent
    return provider


def named_colour_provider():
    """For `--provider tests.toys:named_colour_provider`."""
    return colour_provider(name="colours")


def write_folder(folder, images, labels):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / label / f"{label}-{number}.png")
    return folder


def as_tensor(images):
    return torch.from_numpy(np.stack(images))


def shuffled_provider(order="012"):
    """A factory with an untyped option that changes its answers."""
    return colour_provider(lambda images: colour_logits(images)[:, list(map(int, order))], labels=None)


def marked_images(counts, seed=0, faint=0.3):
    """Coloured noise with its class also marked in one pixel, which only `marked_logits` reads.

    A `faint` share of the images is nearly grey, so that a local model can only guess at them.
    """
    random, images, labels = np.random.default_rng(seed), [], []
    for number, count in enumerate(np.broadcast_to(counts, 3)):
        for _ in range(count):
            signal = 0.01 if random.random() < faint else 0.2
            colour = 0.4 + signal * np.eye(3)[2 - number] + random.normal(0, 0.03, 3)
            pixels = (255 * (colour + random.normal(0, 0.03, (SIZE, SIZE, 3)))).astype(np.uint8)
            pixels[0, 0, 0] = pixels[0, 0, 0] // 4 * 4 + number
            images.append(pixels)
            labels.append(CLASSES[number])
    return images, labels


def marked_logits(images):
    return 6 * torch.eye(4)[images[:, 0, 0, 0].long() % 4, :3] + noise(images)
