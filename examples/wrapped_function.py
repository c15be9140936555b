"""Adapt any Python function: here a digit classifier that knows only light ink on dark paper.

These digits are dark on light. The fit learns a prompt alone, so the function's own answer is the class.

    python examples/wrapped_function.py
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from blackbox_adapt import fit, from_function

digits = load_digits()
model = LogisticRegression(max_iter=1000).fit(digits.data[:1000] / 16, digits.target[:1000])


def classify(images: Tensor) -> np.ndarray:
    """uint8 N x 8 x 8 x 3 in, N x 10 logits out."""
    return model.decision_function(images.numpy().mean(3).reshape(len(images), -1) / 255)


provider = from_function(classify, kind="logits", labels=list("0123456789"), image_size=8)
scans = list((255 - digits.images[1000:] * 255 / 16).round().astype(np.uint8))
labels = [str(digit) for digit in digits.target[1000:]]

adapter = fit(
    provider,
    (scans[:300], labels[:300]),
    test=(scans[300:], labels[300:]),
    shots=16,
    prompt_only=True,
    encoder="none",
)
print(f"Without the prompt: {adapter.results['zero_shot_accuracy']:.1%}")
print(f"With the prompt: {adapter.results['accuracy']:.1%}")
