"""One image of any kind -> upright samples -> the 8-bit RGB that a viewer shows."""

import io
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pillow_heif
import torch
from PIL import Image, ImageCms, ImageFile, ImageOps, UnidentifiedImageError

from ..core.resize import Resize
from ..errors import DataError
from .depth import Depth, to_8_bits

MAX_PIXELS = 175_000_000  # just under where Pillow itself refuses
MAX_SIDE = 65_535
_LIMITS = f"the limit of {MAX_PIXELS // 10**6} megapixels and {MAX_SIDE:,} pixels a side"
# Pillow knows more, but some of those start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "PPM", "JPEG2000")
_DRAFT_MARGIN = 3

pillow_heif.register_heif_opener()


class Raster(NamedTuple):
    samples: np.ndarray  # H x W x 1 or 3, of any number type
    alpha: np.ndarray | None = None  # H x W x 1, uint8

    @property
    def deep(self) -> bool:
        return self.samples.dtype != np.uint8


def decode(source: Any, size: int, *, exact: bool = False) -> Raster:
    """Raises DataError with the cause alone; the caller knows the image's name."""
    try:
        return _decode(source, None if exact else size * _DRAFT_MARGIN)
    except DataError:
        raise
    except FileNotFoundError:
        raise DataError("no such file") from None
    except UnidentifiedImageError:
        raise DataError("not an image, or in a format that is not supported") from None
    except Image.DecompressionBombError:
        raise DataError(f"larger than {_LIMITS}") from None
    except Exception as error:  # damaged files make decoders raise nearly anything
        cause = getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__
        raise DataError(f"cannot be read ({cause})") from error


def render(raster: Raster, size: int, depth: Depth | None) -> torch.Tensor:
    """uint8 size x size x 3, with white behind whatever is transparent."""
    pixels = to_8_bits(raster.samples, depth) if raster.deep else raster.samples
    if raster.alpha is not None:
        pixels = (255 - ((255 - pixels).astype(np.uint16) * raster.alpha + 127) // 255).astype(np.uint8)
    rgb = np.empty((1, *pixels.shape[:2], 3), np.uint8)
    rgb[:] = pixels
    return Resize(size)(torch.from_numpy(rgb))[0]


def _decode(source: Any, draft: int | None) -> Raster:
    if isinstance(source, Exception):
        raise source
    if isinstance(source, dict) and source.keys() == {"bytes", "path"}:  # Hugging Face, not decoded
        source = source["bytes"] or source["path"]
    if isinstance(source, str | os.PathLike | bytes):
        return _from_file(source, draft)
    if isinstance(source, Image.Image):
        _check_size(*source.size)
        return _from_pillow(ImageOps.exif_transpose(source))
    if isinstance(source, torch.Tensor):
        source = (source.float() if source.is_floating_point() else source).numpy(force=True)
    if isinstance(source, np.ndarray | list):
        return _from_array(np.asarray(source))
    raise DataError(f"expected a path, PIL image, array or tensor, not {type(source).__name__}")


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise DataError(f"{width:,} x {height:,} pixels is larger than {_LIMITS}")
    if not width * height:
        raise DataError("has no pixels")


def _open(source: Any) -> ImageFile.ImageFile:
    if isinstance(source, bytes):
        return Image.open(io.BytesIO(source), formats=_FORMATS)
    path = Path(source)
    if not path.stat().st_size:  # true of pipes and devices too, which would never end
        raise DataError("the file is empty")
    return Image.open(path, formats=_FORMATS)


def _from_file(source: Any, draft: int | None) -> Raster:
    with _open(source) as image:
        _check_size(*image.size)
        if draft and image.format in ("JPEG", "MPO"):
            image.draft(None, (draft, draft))
        layout = _layout(image)
        ImageOps.exif_transpose(image, in_place=True)
        if layout.startswith(("RGB;16", "RGBA;16", "RGBX;16", "LA;16")):
            return _from_16_bit_colour(source, image, layout)
        if layout in ("L;2", "L;4") and "transparency" in image.info:
            # Pillow widens these samples to 8 bits, but not always the value that marks transparency.
            top = 2 ** int(layout[-1]) - 1
            image.info["transparency"] = (image.info["transparency"] & top) * (255 // top)
        return _from_pillow(image)


def _layout(image: ImageFile.ImageFile) -> str:
    """How the file stores a pixel: Pillow's "raw mode"."""
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return ""
    args = image.tile[0].args
    return str(args[0] if isinstance(args, tuple) else args)


def _from_16_bit_colour(source: Any, image: Image.Image, layout: str) -> Raster:
    """Pillow keeps only high bytes, 16 levels of 12-bit data. Told the other byte order, it gives the low."""
    grey = layout.startswith("LA")
    order = sys.byteorder[0].upper() if layout.endswith("N") else layout[-1]
    swapped = "RGBA" if grey else layout[:-1] + ("L" if order == "B" else "B")
    with _open(source) as again:
        again.tile = [
            tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
            for tile in again.tile
        ]
        low = np.asarray(ImageOps.exif_transpose(again))
    high = np.asarray(image)
    samples = high[..., :3].astype(np.uint16) << 8 | (low[..., 1:2] if grey else low[..., :3])
    return Raster(samples, high[..., 3:] if image.mode == "RGBA" else _colour_key(image, samples))


def _colour_key(image: Image.Image, samples: np.ndarray) -> np.ndarray | None:
    if "transparency" not in image.info:
        return None
    return (samples != image.info["transparency"]).any(2, keepdims=True).astype(np.uint8) * 255


def _from_pillow(image: Image.Image) -> Raster:
    if image.mode.startswith(("I", "F")):
        samples = np.asarray(image)[..., None]
        return Raster(samples, _colour_key(image, samples))
    if image.has_transparency_data:
        return _from_channels(np.asarray(image.convert("RGBA")))
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        image = _from_inks(image)
    return Raster(np.asarray(image if image.mode == "RGB" else image.convert("RGB")))


def _from_inks(image: Image.Image) -> Image.Image:
    profile = io.BytesIO(image.info["icc_profile"])
    try:
        return ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB")  # type: ignore[return-value]
    except ImageCms.PyCMSError:  # viewers ignore a broken profile too
        return image


def _from_array(array: np.ndarray) -> Raster:
    if array.dtype.kind not in "buif":
        raise DataError(f"an array of {array.dtype} is not an image")
    if array.ndim == 2:
        array = array[..., None]
    elif array.ndim == 3 and array.shape[0] <= 4 < array.shape[2]:
        array = array.transpose(1, 2, 0)
    if array.ndim != 3 or not 1 <= array.shape[2] <= 4:
        raise DataError(f"an image is H x W, H x W x C or C x H x W with 1 to 4 channels, not {array.shape}")
    _check_size(array.shape[1], array.shape[0])
    return _from_channels(array.astype(np.uint8) * 255 if array.dtype == bool else array)


def _from_channels(array: np.ndarray) -> Raster:
    if array.shape[2] % 2:
        return Raster(array)
    alpha = array[..., -1:]
    return Raster(array[..., :-1], alpha if alpha.dtype == np.uint8 else to_8_bits(alpha, None))
