"""Real images that need no download: the handwritten digits that scikit-learn ships.

They are from "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (1998), in the UCI
Machine Learning Repository: 1,797 images of 8 x 8 pixels.
"""

import numpy as np

from .listing import Item, Listing

_TEST_PER_CLASS = 20
_SHOTS = 16


def list_demo(split: str) -> Listing:
    from sklearn.datasets import load_digits  # slow to import

    digits = load_digits()
    images = np.rint(digits.images * (255 / 16)).astype(np.uint8)
    in_test = np.zeros(len(images), bool)
    for digit in range(10):
        members = np.flatnonzero(digits.target == digit)
        in_test[members[np.arange(_TEST_PER_CLASS) * len(members) // _TEST_PER_CLASS]] = True
    chosen = np.flatnonzero(in_test == (split == "test"))
    items = [Item(f"demo image {i}", images[i], str(digits.target[i])) for i in chosen]
    return Listing(items, default_shots=_SHOTS)
