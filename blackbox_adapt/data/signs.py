"""A built-in task that needs both a prompt and a provider: signs, as a faulty camera sees them.

Each sign names a thing, and its class is the kind of thing. No word of the test is in the training set, so
only a model that can read gets it right. The camera hangs upside down, and its picture is dim and banded.

The fonts are the DejaVu and STIX families that matplotlib ships. The backgrounds are cut from the two
photographs that scikit-learn ships, by the Flickr users danielbuechele and vultilion (CC BY 2.0).
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .listing import Item, Listing

#: Words at even places are for training, and the others for the test.
_WORDS = {
    "bird": "eagle sparrow parrot pigeon owl swan falcon penguin robin heron crow finch duck goose hawk gull",
    "fruit": "apple banana cherry mango lemon peach grape melon pear plum papaya apricot lime fig guava kiwi",
    "garment": "shirt jacket dress skirt sweater coat trousers blouse scarf jeans vest gown robe tunic "
    "hoodie shorts",
    "tool": "hammer wrench pliers chisel drill shovel axe spanner saw mallet trowel rake clamp crowbar "
    "spade scissors",
    "vehicle": "truck bus tractor taxi van bicycle train scooter sedan jeep lorry tram car wagon "
    "ambulance limousine",
}
_FONTS = ("DejaVuSans", "DejaVuSans-Bold", "DejaVuSerif", "DejaVuSerif-Bold", "STIXGeneral", "STIXGeneralBol")
_SIZE, _PER_CLASS = 224, 16


def list_signs(split: str) -> Listing:
    # Both are slow to import.
    import matplotlib
    from sklearn.datasets import load_sample_images

    photographs = load_sample_images().images
    fonts = Path(matplotlib.get_data_path(), "fonts", "ttf")
    in_test = int(split == "test")
    random = np.random.default_rng(in_test)
    items: list[Item] = []
    for label, text in _WORDS.items():
        words = text.split()[in_test::2]
        for number in range(_PER_CLASS):
            word, font = words[number % len(words)], fonts / f"{random.choice(_FONTS)}.ttf"
            sign = _sign(word, font, photographs[random.integers(2)], random)
            items.append(Item(f"{split} sign {len(items)} ({word})", _photographed(sign, random), label))
    return Listing(items)


def _sign(word: str, font_file: Path, photograph: np.ndarray, random: np.random.Generator) -> Image.Image:
    top, left = (random.integers(side - _SIZE) for side in photograph.shape[:2])
    scene = Image.fromarray(photograph[top : top + _SIZE, left : left + _SIZE])
    font = ImageFont.truetype(font_file, int(random.integers(26, 34)))
    centre = (_SIZE // 2 + int(random.integers(-12, 13)), int(random.integers(60, _SIZE - 60)))
    draw = ImageDraw.Draw(scene)
    left, top, right, bottom = draw.textbbox(centre, word, font, anchor="mm")
    paper, ink = (tuple(random.integers(low, low + 60, 3).tolist()) for low in (195, 0))
    draw.rounded_rectangle((left - 14, top - 18, right + 14, bottom + 18), 8, paper, ink, 2)
    draw.text(centre, word, ink, font, anchor="mm")
    return scene


def _photographed(scene: Image.Image, random: np.random.Generator) -> np.ndarray:
    hum = 22 * np.sin(0.9 * np.arange(_SIZE) + random.uniform(0, 2 * np.pi))
    return np.rint(24 + 0.25 * np.asarray(scene.rotate(180)) + hum[:, None, None]).astype(np.uint8)
