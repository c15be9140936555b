"""The model behind every test server: how near an image's mean colour is to each label's.

It needs only NumPy, because the real servers import it in their own environments.
"""

import zlib

import numpy as np

COLOURS = {
    "red": (1, 0, 0),
    "green": (0, 1, 0),
    "blue": (0, 0, 1),
    "yellow": (1, 1, 0),
    "cyan": (0, 1, 1),
    "magenta": (1, 0, 1),
    "white": (1, 1, 1),
    "black": (0, 0, 0),
    "grey": (0.5, 0.5, 0.5),
    "orange": (1, 0.5, 0),
    "purple": (0.5, 0, 0.5),
    "teal": (0, 0.5, 0.5),
}
LABELS = list(COLOURS)
CLASSES = {"brick": (190, 80, 60), "moss": (80, 170, 70), "sea": (60, 100, 190)}


def colour_of(text):
    """The colour that a text names, or else one that is fixed by the text."""
    for name, colour in COLOURS.items():
        if name in text.split():
            return colour
    return np.random.default_rng(zlib.crc32(text.encode())).random(3)


def logits(image, texts=LABELS):
    """For one H x W x 3 image with values from 0 to 255."""
    mean = np.asarray(image, np.float64).mean((0, 1)) / 255
    return -6 * ((np.array([colour_of(text) for text in texts]) - mean) ** 2).sum(1)


def probabilities(image, texts=LABELS):
    weights = np.exp(logits(image, texts))
    return weights / weights.sum()


def ranked(scores, labels=LABELS):
    """(label, score), best first."""
    return sorted(zip(labels, scores.tolist(), strict=True), key=lambda pair: -pair[1])


def confidences(image):
    """Independent values from 0 to 1."""
    return np.exp(logits(image) / 4)


def colour_images(per_class, *, seed=0, size=80):
    """Noisy uint8 N x H x W x 3 images of three easy classes that the model has no label for, and labels."""
    rng = np.random.default_rng(seed)
    labels = list(CLASSES) * per_class
    tints = np.array([CLASSES[label] for label in labels]) + rng.normal(0, 10, (len(labels), 3))
    images = tints[:, None, None] + rng.normal(0, 12, (len(labels), size, size, 3))
    return images.clip(0, 255).astype(np.uint8), labels
