"""Images, files and folders for the tests of the loader."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from blackbox_adapt.data import load_task, stream_images

QUARTERS = np.array([[[200, 30, 30], [30, 200, 30]], [[30, 30, 200], [220, 220, 220]]], np.uint8)
PICTURE = QUARTERS.repeat(16, 0).repeat(16, 1)
GREY = np.array([[20, 90], [160, 240]], np.uint8).repeat(16, 0).repeat(16, 1)
IMAGES = np.random.default_rng(0).integers(0, 256, (60, 8, 8, 3), np.uint8)


def write(root, *names, start=0):
    """A different image under each name."""
    for image, name in zip(IMAGES[start:], names, strict=False):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / name)
    return root


def read(data, test=None):
    """The training and the test images, each as {stem of the file: class}."""
    task = load_task(data, test, size=8)
    return tuple(
        part
        and {Path(name).stem: part.classes[at] for name, at in zip(part.names, part.targets, strict=True)}
        for part in (task.train, task.test)
    )


def batch_of(sources, **options):
    (batch,) = stream_images(sources, size=32, **options)
    return batch


def load(source, **options):
    batch = batch_of([source], **options)
    assert not batch.errors
    return batch.pixels[0].numpy().astype(int)


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format, **options)
    return file.getvalue()


def tiff(samples, no_data=None, extratags=(), **options):
    import tifffile

    file = io.BytesIO()
    tags = [*extratags, *([] if no_data is None else [(42113, "s", 0, no_data)])]
    tifffile.imwrite(file, samples, extratags=tags, **options)
    return file.getvalue()


def png_16(samples, claimed_size=None):
    """Pillow cannot write 16-bit colour."""
    height, width, channels = samples.shape
    header = struct.pack(">2I5B", *claimed_size or (width, height), 16, [0, 4, 2, 6][channels - 1], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def icc_profile(gamma, primaries=None, padding=0):
    """A grey profile, or with the XYZ of red, green and blue as columns, an RGB one."""

    def xyz(values):
        return b"XYZ " + struct.pack(">4i", 0, *(round(value * 65536) for value in values))

    curve = b"curv" + struct.pack(">2I2H", 0, 1, round(gamma * 256), 0)
    white = xyz([0.9642, 1, 0.8249])
    tags = {b"wtpt": white, b"kTRC": curve}
    if primaries is not None:
        tags = {b"wtpt": white} | {letter + b"TRC": curve for letter in (b"r", b"g", b"b")}
        tags |= dict(zip((b"rXYZ", b"gXYZ", b"bXYZ"), map(xyz, primaries.T), strict=True))
    table, body = struct.pack(">I", len(tags)), b""
    for name, content in tags.items():
        table += name + struct.pack(">2I", 132 + 12 * len(tags) + len(body), len(content))
        body += content
    body += bytes(padding)
    header = struct.pack(">3I", 128 + len(table) + len(body), 0, 0x02100000)
    header += b"mntr" + (b"GRAY" if primaries is None else b"RGB ") + b"XYZ " + bytes(12) + b"acsp"
    return (header.ljust(68, b"\0") + white[8:]).ljust(128, b"\0") + table + body
