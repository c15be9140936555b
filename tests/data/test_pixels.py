import io
import json
import struct
import threading
import time
from dataclasses import asdict

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

from blackbox_adapt.data import Decoding, load_task, pixels, pool, stream_images
from blackbox_adapt.data.pixels import limits
from blackbox_adapt.errors import DataError

from .making import GREY, PICTURE, batch_of, encoded, icc_profile, load, png_16, tiff

# The XYZ of each primary, as columns, under the D50 light of ICC profiles.
SRGB = np.array([[0.4361, 0.3851, 0.1431], [0.2225, 0.7169, 0.0606], [0.0139, 0.0971, 0.7141]])
P3 = np.array([[0.5151, 0.2920, 0.1571], [0.2412, 0.6922, 0.0666], [-0.0011, 0.0419, 0.7841]])
NOISE = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)


def light(picture):
    return ((picture / 255 + 0.055) / 1.055) ** 2.4


def icon(level, shape=np.s_[8:24, 8:24]):
    image = np.zeros((32, 32, 4), np.uint8)
    image[shape] = [level, level, level, 255]
    return encoded(image)


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "WEBP", "HEIF", "16-bit TIFF"])
def test_rgb_profiles_are_converted(format):
    stored = (light(PICTURE) @ (np.linalg.inv(P3) @ SRGB).T) ** (1 / 2.2)
    if format == "16-bit TIFF":
        file = tiff(np.rint(stored * 65535).astype(np.uint16), iccprofile=icc_profile(2.2, P3))
    else:
        options = {"icc_profile": icc_profile(2.2, P3)} | ({} if format == "TIFF" else {"quality": 98})
        file = encoded(np.rint(stored * 255).astype(np.uint8), format, **options)
    centres = np.s_[8::16, 8::16]
    assert np.abs(load(file) - PICTURE)[centres].max() <= 8
    assert np.abs(load(file, decoding=Decoding(convert_profiles=False)) - PICTURE)[centres].max() > 30


def test_other_profiles():
    linear = encoded(np.rint(light(GREY) * 255).astype(np.uint8), icc_profile=icc_profile(1))
    assert np.abs(load(linear)[..., 0] - GREY).max() <= 3
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for profile in [srgb, b"junk", srgb[:140], icc_profile(1)]:  # the last is for grey images
        assert np.array_equal(load(encoded(NOISE, icc_profile=profile)), NOISE)


def test_a_large_profile_is_read():
    small, large = (encoded(PICTURE, icc_profile=icc_profile(2.2, P3, padding)) for padding in (0, 3 * 2**20))
    assert np.array_equal(load(large), load(small))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_odd_exif_costs_nothing(format):
    def directory(*tags):
        return struct.pack("<H", len(tags)) + b"".join(struct.pack("<2HI4s", *tag) for tag in tags) + bytes(4)

    top = directory((0x0112, 3, 1, b"\6"), (0x8825, 4, 1, struct.pack("<I", 38)))
    altitude_as_text = b"Exif\0\0II*\0\x08\0\0\0" + top + directory((6, 2, 3, b"12"))
    turned = encoded(np.rot90(PICTURE).copy(), format, exif=altitude_as_text)
    for source in [
        turned,
        Image.open(io.BytesIO(turned)),
        encoded(PICTURE, format, exif=b"Exif\0\0junkjunk"),
    ]:
        assert np.abs(load(source) - PICTURE).mean() < 8


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_jpeg_needs_every_pixel_but_no_end_marker(options):
    file = encoded(NOISE, "JPEG", **options)
    whole = load(file)
    assert np.array_equal(load(file[:-2]), whole) and np.array_equal(load(file[:-1]), whole)
    # Before each marker, where a cut leaves no half-finished code behind, and at other places.
    cuts = [at for at in range(200, len(file) - 2) if file[at] == 255 or at % 37 == 0 or at > len(file) - 8]
    batch = batch_of([file[:at] for at in cuts], batch_size=len(cuts))
    assert len(batch.errors) > 0.8 * len(cuts)
    assert all(np.array_equal(image, whole) for image in batch.pixels)


@pytest.mark.parametrize(
    ("levels", "ground"), [((0, 90), 255), ((255, 250), 0), ((255, 90), 0), ((255, 0), 128)]
)
def test_the_ground_shows_every_training_image(levels, ground):
    files = [icon(levels[0]), icon(levels[1], np.s_[14:18, 4:28])]
    task = load_task((files, ["dot", "line"]), size=32)
    assert task.train.pixels[:, 0, 0, 0].tolist() == [ground] * 2
    assert task.train.pixels[:, 16, 16, 0].tolist() == list(levels)
    stored = Decoding(**json.loads(json.dumps(asdict(task.decoding))))
    assert stored == task.decoding
    assert torch.equal(batch_of(files, decoding=stored).pixels, task.train.pixels)


def test_a_later_image_is_never_lost_on_the_ground():
    assert load(icon(255))[::16, 16, 0].tolist() == [0, 255]
    with pytest.raises(DataError, match="blank images under two labels"):
        load_task({"a": icon(0, np.s_[:0]), "b": icon(9, np.s_[:0])}, size=8)


def test_test_images_influence_nothing():
    train = {"a": [GREY.astype(np.uint16) * 16, icon(0)], "b": GREY.T.astype(np.uint16) * 4}
    test = {"a": [GREY.astype(np.uint16) * 257, icon(255), GREY / 255 * 0.9], "b": GREY.astype(np.uint16) * 9}
    alone, tested = load_task(train, size=32), load_task(train, test, size=32)
    assert tested.decoding == alone.decoding == Decoding({"integer": [0, 4095]}, grounds=(255, 128, 0))
    assert torch.equal(tested.train.pixels, alone.train.pixels)
    assert len(tested.test) == 3
    assert "1 test image outside the training images' range" in tested.notes[0]


def test_strips_change_nothing(monkeypatch):
    clear = np.dstack([NOISE, GREY])
    palette = Image.fromarray(NOISE).quantize(9)
    files = [
        encoded(clear),
        encoded(palette, transparency=2),
        png_16(clear.astype(int) * 257),
        tiff(NOISE / 255, photometric="rgb"),
    ]
    files += [encoded(NOISE, icc_profile=icc_profile(2.2, P3)), encoded(GREY.astype(np.uint16) * 16)]
    whole = batch_of(files)
    monkeypatch.setattr(limits, "_STRIP_PIXELS", 100)
    assert not whole.errors and torch.equal(batch_of(files).pixels, whole.pixels)


def test_the_pixels_in_flight_are_bounded(monkeypatch):
    render, lock, active, seen = pixels.render, threading.Lock(), [], []

    def watched(raster, *others):
        with lock:
            active.append(side := len(raster.samples))
            seen.append(list(active))
        time.sleep(0.005)
        with lock:
            active.remove(side)
        return render(raster, *others)

    monkeypatch.setattr(pixels, "render", watched)
    monkeypatch.setattr(pixels, "IN_FLIGHT", limits.PixelAllowance(2 * 8 * 8))
    monkeypatch.setattr(pool, "_WORKERS", 8)
    files = [encoded(NOISE[:8, :8]), tiff(NOISE[:8, :8]), encoded(NOISE[:8, :8], "JPEG"), encoded(NOISE)] * 5
    assert len(batch_of([*files, b"\x89PNG"]).pixels) == len(seen) == 20
    assert all(sides in ([8], [8, 8], [32]) for sides in seen)


def test_large_images_of_a_data_set_are_not_fetched_far_ahead(monkeypatch):
    monkeypatch.setattr(pool, "_BYTES_AHEAD", NOISE.nbytes)
    images = (NOISE for _ in range(20))
    next(stream_images(images, size=8, batch_size=1))
    assert len(list(images)) == 18
