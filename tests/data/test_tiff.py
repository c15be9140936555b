import numpy as np
import pytest
from PIL import Image

from blackbox_adapt.data import load_task

from .making import GREY, PICTURE, batch_of, encoded, load, tiff

TOPS = {
    "uint8": 255,
    "uint16": 4095,
    "int16": 4095,
    "uint32": 65535,
    "float16": 1,
    "float32": 1,
    "float64": 1,
}


def scaled(picture, dtype):
    values = picture / 255 * TOPS[dtype]
    return (values if "float" in dtype else np.rint(values)).astype(dtype)


@pytest.mark.parametrize("dtype", TOPS)
@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("photometric", ["rgb", "minisblack"])
def test_three_bands_in_any_type_and_layout(dtype, planar, photometric):
    samples = scaled(PICTURE, dtype).transpose((2, 0, 1) if planar else (0, 1, 2))
    layout = {"photometric": photometric, "planarconfig": "separate" if planar else "contig"}
    for options in [{}, {"byteorder": ">", "compression": "lzw"}, {"tile": (16, 16), "bigtiff": True}]:
        assert np.array_equal(load(tiff(samples, **layout, **options)), PICTURE)


@pytest.mark.parametrize("dtype", TOPS)
def test_grey_and_white_is_zero(dtype):
    assert np.array_equal(load(tiff(scaled(GREY, dtype)))[..., 0], GREY)
    assert np.array_equal(load(tiff(scaled(255 - GREY, dtype), photometric="miniswhite"))[..., 0], GREY)


@pytest.mark.parametrize(
    ("dtype", "marker", "text"),
    [
        ("int16", -32768, "-32768"),
        ("uint16", 65535, "65535.0"),
        ("float32", -9999, "-9999"),
        ("float32", -9999.9, "-9999.9"),
        ("float32", np.nan, "nan"),
        ("float32", np.finfo("float32").min, "-3.40282e+38"),
        ("float32", np.finfo("float32").min, None),
    ],
)
def test_no_data_sets_no_range(dtype, marker, text):
    samples, expected = scaled(GREY, dtype), GREY.copy()
    samples[:4], expected[:4] = marker, 0
    task = load_task({"gap": tiff(samples, text), "whole": tiff(scaled(GREY.T, dtype), text)}, size=32)
    assert list(task.decoding.depth.values()) == [[0, TOPS[dtype]]]
    assert np.array_equal(task.train.pixels[0, ..., 0], expected)
    assert np.array_equal(load(tiff(samples, text))[..., 0], expected)
    assert "missing" in batch_of(tiff(samples[:4], text)).errors[0]


def test_further_bands_are_not_taken_for_transparency_or_for_rows():
    bands = np.dstack([scaled(PICTURE, "uint16"), np.full((32, 32, 2), 9, np.uint16)])
    first = np.moveaxis(bands, 2, 0)
    marks = '<Item name="COLORINTERP" sample="{}" role="colorinterp">{}</Item>'.format
    marked = [(42112, "s", 0, marks(2, "Blue") + marks(3, "Green") + marks(4, "Red"))]
    for file in [
        tiff(bands[..., :4], photometric="rgb", extrasamples=["unspecified"]),
        tiff(bands, photometric="minisblack", planarconfig="contig"),
        tiff(first, photometric="minisblack", planarconfig="separate"),
        tiff(bands[..., ::-1], photometric="minisblack", planarconfig="contig", extratags=marked),
        tiff(bands),
        tiff(np.stack([first, first * 0]), imagej=True, metadata={"axes": "ZCYX"}),
        tiff(np.stack([first, first * 0], 1), ome=True, metadata={"axes": "CZYX"}),
    ]:
        assert np.array_equal(load(file), PICTURE)
        assert "three bands" in load_task({"a": file, "b": GREY}, size=8).notes[0]


def test_a_stack_gives_its_first_page():
    assert np.array_equal(load(tiff(np.stack([GREY] + [GREY * 0] * 5)))[..., 0], GREY)


def test_alpha_and_orientation():
    half = np.dstack([PICTURE, np.full((32, 32), 128, np.uint8)])
    premultiplied = np.asarray(Image.fromarray(half).convert("RGBa")).astype(np.uint16) * 257
    assert np.array_equal(load(tiff(half.astype(np.uint16) * 257, photometric="rgb")), load(half))
    file = tiff(premultiplied, photometric="rgb", extrasamples=["assocalpha"])
    assert np.abs(load(file) - load(half)).max() <= 1
    turned = tiff(np.rot90(scaled(PICTURE, "float32")), photometric="rgb", extratags=[(274, "H", 1, 6)])
    assert np.array_equal(load(turned), PICTURE)


@pytest.mark.parametrize("compression", [None, "tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg"])
def test_ordinary_files_are_read_whole_or_refused(compression):
    file = encoded(PICTURE, "TIFF", compression=compression)
    assert np.abs(load(file) - PICTURE).mean() < 3
    assert batch_of(file[: len(file) // 2]).errors
