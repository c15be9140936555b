"""ICC colour profiles."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
_COLOUR_SPACE = slice(16, 20)  # in a profile's header


@lru_cache(maxsize=8)  # a folder's images share a few profiles, and a transform takes milliseconds to build
def to_srgb(profile: bytes | None) -> ImageCms.ImageCmsTransform | None:
    """None if there is nothing to convert. Viewers ignore a broken profile too."""
    if not profile or not (mode := _MODES.get(profile[_COLOUR_SPACE])):
        return None
    # The library's shortcut for grey is coarse in the shadows, and needless for 256 levels.
    flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE
    try:
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB", flags=flags)
    except ImageCms.PyCMSError:
        return None
    return None if mode != "CMYK" and _is_srgb(transform) else transform


def convert(pixels: np.ndarray, transform: ImageCms.ImageCmsTransform) -> np.ndarray:
    """uint8 H x W x 3 in sRGB. Pixels that the profile cannot describe stay as they are."""
    if transform.input_mode == "RGB":
        return np.asarray(transform.apply(Image.fromarray(pixels)))
    if transform.input_mode == "L" and (pixels == pixels[..., :1]).all():
        levels = Image.fromarray(np.arange(256, dtype=np.uint8)[None])
        return np.asarray(transform.apply(levels))[0].take(pixels[..., 0], axis=0)
    return pixels


def _is_srgb(transform: ImageCms.ImageCmsTransform) -> bool:
    """sRGB has many profiles, which differ by their rounding."""
    levels = np.arange(0, 256, 15, dtype=np.uint8)
    channels = [levels] * 3 if transform.input_mode == "L" else np.meshgrid(levels, levels, levels)
    colours = np.stack(channels, -1).reshape(1, -1, 3)
    change = np.abs(convert(colours, transform).astype(int) - colours)
    return bool(change.mean() < 0.5 and change.max() <= 8)
