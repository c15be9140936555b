"""An adapter goes on seeing images as it did in its fit."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from blackbox_adapt import Adapter, fit
from blackbox_adapt.export.images import write_prompted
from tests.adapter.test_stored_formats import FORMAT_1
from tests.data.making import GREY, PICTURE, encoded, icc_profile, tiff
from tests.data.test_pixels import P3, icon
from tests.toys import colour_provider


def pixels_seen(adapter, folder, *files):
    paths = [folder / f"{index}.png" for index in range(len(files))]
    for path, content in zip(paths, files, strict=True):
        path.write_bytes(content)
    return [np.asarray(Image.open(each.path)) for each in write_prompted(adapter, paths, folder / "out")]


def test_an_adapter_of_format_1_sees_the_pixels_that_it_saw(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "readout", tmp_path / "adapter")
    stored = json.loads((folder / "adapter.json").read_text())
    (folder / "adapter.json").write_text(json.dumps(stored | {"depth": {"integer": [-255, 65535]}}))
    Adapter.load(folder).save(tmp_path / "again")
    adapter = Adapter.load(tmp_path / "again", colour_provider())
    deep = GREY.astype(np.uint16) * 257
    # Each with a plain file of the pixels that format 1 made of it.
    pairs = [
        (encoded(PICTURE, icc_profile=icc_profile(2.2, P3)), encoded(PICTURE)),
        (icon(255), encoded(np.full_like(PICTURE, 255))),
        (tiff(deep, photometric="miniswhite"), encoded(deep)),
        (tiff(deep, no_data=str(deep.max())), encoded(deep)),
        (encoded(deep // 16), encoded(np.rint((deep // 16 + 255) / 65790 * 255).astype(np.uint8))),
    ]
    for pair in pairs:
        assert np.array_equal(*pixels_seen(adapter, tmp_path, *pair))
        odd, plain = adapter.predict(list(pair))
        assert (odd.label, odd.confidence) == (plain.label, pytest.approx(plain.confidence))


def test_a_new_adapter_keeps_the_ground_of_its_fit(tmp_path):
    shapes = {"dot": np.s_[8:24, 8:24], "line": np.s_[14:18, 4:28]}
    data = {name: [icon(level, shape) for level in (255, 250, 245)] for name, shape in shapes.items()}
    fit(None, data, encoder="pca", size=32, out=tmp_path / "adapter")
    adapter = Adapter.load(tmp_path / "adapter")
    assert pixels_seen(adapter, tmp_path, icon(90))[0][::16, 16, 0].tolist() == [0, 90]
    later = {name: icon(200, shape) for name, shape in shapes.items()}
    assert [each.label for each in adapter.predict(list(later.values()))] == ["dot", "line"]
    assert adapter.load_test(later).pixels[:, 0, 0].max() == 0


def test_a_run_of_format_1_goes_on_with_the_pixels_that_it_paid_for(tmp_path, private_cache):
    shutil.copytree(FORMAT_1 / "cache", private_cache, dirs_exist_ok=True)
    out = shutil.copytree(FORMAT_1 / "resumable", tmp_path / "out")
    images = shutil.copytree(FORMAT_1 / "images", tmp_path / "images")
    for path in images.glob("*/*.png"):  # format 1 ignored the profile, so to it these were the same images
        path.write_bytes(encoded(np.asarray(Image.open(path)), icc_profile=icc_profile(2.2, P3)))
    options = {"method": "vp", "settings": {"radius": 0.3, "step_size": 0.03, "temperature": 1, "cell": 16}}
    for _ in range(2):  # the second time, its record is of the current format
        adapter = fit(colour_provider(name="colours"), images, budget=62, out=out, **options)
        assert (adapter.results["steps"], adapter.manifest.decoding.convert_profiles) == (5, False)
    anew = fit(colour_provider(name="colours"), images, budget=62, out=out, fresh=True, **options)
    assert anew.manifest.decoding.convert_profiles
