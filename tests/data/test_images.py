import io
import json

import numpy as np
import pytest
import torch
from PIL import Image

from blackbox_adapt.data import count_images, find_images, load_task, stream_images
from blackbox_adapt.data.pool import LOOK_AHEAD
from blackbox_adapt.errors import UsageError

from .making import PICTURE, batch_of, encoded, load, png_16, write

RAMP = np.linspace(0, 1, 32 * 32).reshape(32, 32)


@pytest.mark.parametrize("suffix", ["JPG", "png", "WebP", "tif", "bmp", "gif", "avif", "HEIC"])
def test_formats(tmp_path, suffix):
    Image.fromarray(PICTURE).save(tmp_path / f"a.{suffix}")
    assert np.abs(load(tmp_path) - PICTURE).mean() < 8


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientations_agree(format, orientation):
    stored = PICTURE.swapaxes(0, 1) if orientation > 4 else PICTURE
    flips = {2: 1, 3: (0, 1), 4: 0, 6: 0, 7: (0, 1), 8: 1}.get(orientation, ())
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = encoded(Image.fromarray(np.flip(stored, flips).repeat(2, 0)), format, exif=exif)
    assert np.abs(load(file) - PICTURE).mean() < 8
    assert np.array_equal(load(Image.open(io.BytesIO(file))), load(file))


@pytest.mark.parametrize("mode", ["1", "L", "P", "CMYK"])
def test_modes_become_rgb(mode):
    image = Image.fromarray(PICTURE).convert(mode)
    assert np.array_equal(load(encoded(image, "TIFF")), image.convert("RGB"))


def test_transparency_is_composited_on_white():
    assert (load(Image.new("RGBA", (4, 4), (0, 0, 255, 0))) == 255).all()
    assert (load(Image.new("LA", (4, 4), (0, 128))) == 127).all()
    assert (load(encoded(Image.new("L", (4, 4), 9), transparency=9)) == 255).all()
    assert (load(png_16(np.zeros((4, 4, 4)))) == 255).all()


def test_nothing_is_cropped():
    wide = np.zeros((32, 320), np.uint8)
    wide[:, :10] = wide[:, -10:] = 255
    assert (load(wide)[:, [0, -1]] > 200).all()


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("white", [4095, 65535])
def test_16_bit_files_keep_every_level(channels, white):
    samples = np.rint(RAMP * white)[..., None].repeat(channels, 2)
    if channels % 2 == 0:
        samples[..., -1] = 65535
    assert np.abs(load(png_16(samples))[..., 0] - RAMP * 255).max() < 0.6


def test_one_scale_serves_a_task():
    bright, dim = ((RAMP * top).astype(np.uint16) for top in (4000, 1000))
    task = load_task(([bright, dim], ["bright", "dim"]), size=32)
    depth = json.loads(json.dumps(task.decoding.depth))
    assert depth == {"integer": [0, 4095]}
    assert task.train.pixels.flatten(1).amax(1).tolist() == [249, 62]
    assert np.array_equal(load(dim, depth=depth), task.train.pixels[1])
    assert "fitted on 0 to 4095" in batch_of(bright * 16, depth=depth).errors[0]
    dim[0, 0] = 65535  # a hot pixel
    assert load(dim, depth=depth)[0, 0, 0] == 255


@pytest.mark.parametrize(("low", "high"), [(0, 1), (0, 255), (-1, 1), (0, 65535), (0, 2**-8)])
def test_floats_are_scaled(low, high):
    samples = (RAMP * (high - low) + low).astype(np.float32)
    samples[0, 0] = np.nan
    assert np.abs(load(encoded(Image.fromarray(samples), "TIFF"))[..., 0] - RAMP * 255).max() < 0.6


def test_arrays_and_tensors_agree():
    tensor = torch.from_numpy(PICTURE)
    for image in [PICTURE, PICTURE / 255, PICTURE.astype(int), tensor, tensor.permute(2, 0, 1) / 255]:
        assert np.array_equal(load(image), PICTURE)
    assert batch_of(np.stack([PICTURE] * 3)).names == ["image 0", "image 1", "image 2"]
    assert len(batch_of(np.zeros((6, 9, 9), np.uint8)).pixels) == 6


def test_large_jpegs_are_decoded_small_unless_exact():
    noise = np.random.default_rng(0).integers(0, 256, (50, 50, 3), np.uint8)
    file = encoded(Image.fromarray(noise).resize((400, 400)), "JPEG")
    full = load(Image.open(io.BytesIO(file)))
    assert np.array_equal(load(file, exact=True), full)
    assert 0 < np.abs(load(file) - full).mean() < 3


def test_bad_inputs_keep_their_place(tmp_path):
    good = encoded(Image.fromarray(PICTURE))
    huge = png_16(np.zeros((1, 1, 1)), claimed_size=(60_000, 60_000))
    for name, content in {"1": good, "2": b"", "3": b"text", "4": good[:60], "5": huge, "10": good}.items():
        (tmp_path / f"{name}.png").write_bytes(content)
    (tmp_path / "._1.png").write_bytes(b"clutter")
    (tmp_path / "notes.md").write_text("not an image")
    (tmp_path / "none").mkdir()
    sources = [tmp_path, tmp_path / "gone.png", tmp_path / "none", 7, np.zeros(5)]
    batch = batch_of(sources)
    causes = {1: "empty", 2: "not an image", 3: "truncated", 4: "limit", 6: "no such file", 7: "no images"}
    causes |= {8: "expected a path", 9: "channels"}
    assert batch.errors.keys() == causes.keys()
    assert all(cause in batch.errors[position] for position, cause in causes.items())
    assert len(batch.pixels) == 2
    notes = []
    assert count_images(sources, notes) == len(batch.names) == 10
    assert "notes.md" in notes[0]
    assert batch_of(tmp_path / "2.png").pixels.shape == (0, 32, 32, 3)


def test_streaming_reads_a_bounded_distance_ahead():
    images = (PICTURE for _ in range(1000))
    with pytest.raises(UsageError, match="pass a list"):
        count_images(images)
    assert len(next(stream_images(images, size=8, depth=None, batch_size=4)).pixels) == 4
    assert len(list(images)) >= 1000 - 4 - LOOK_AHEAD


def test_any_part_of_the_found_images_streams(tmp_path):
    write(tmp_path, "a.png", "deep/b.png", "listed/c.png")
    (tmp_path / "list.csv").write_text("path,label\nlisted/c.png,\ngone.png,\n")
    sources = [tmp_path / "deep", PICTURE, tmp_path / "list.csv", tmp_path / "a.png"]
    items, whole = find_images(sources), batch_of(sources)
    assert [item.name for item in items] == whole.names
    part = batch_of([items[4], items[3], items[1]])
    assert (part.names, part.errors) == ([whole.names[row] for row in (4, 3, 1)], {1: "no such file"})
    assert torch.equal(part.pixels, whole.pixels[[3, 1]])


def test_links_that_loop_are_named_and_cost_nothing_else(tmp_path):
    write(tmp_path, "photos/a.png", "photos/sub/b.png", "elsewhere/c.png")
    for name, target in {"self": "self", "ring.png": "ring.png", "up": "..", "sub/back": ".."}.items():
        (tmp_path / "photos" / name).symlink_to(target)
    notes = []
    assert count_images(tmp_path / "photos", notes) == 3
    assert all(name in notes[0] for name in ["photos/self", "photos/up", "sub/back"])
    batch = batch_of(tmp_path / "photos")
    assert (len(batch.pixels), [batch.names[row] for row in batch.errors]) == (
        2,
        [f"{tmp_path}/photos/ring.png"],
    )
