"""What a second fit into the same folder pays for, keeps and refuses."""

import os

import pytest

from blackbox_adapt import Adapter, BbadaptError, fit
from tests.fitting.test_teaching import OPTIONS, POOL, TRAIN, expert, more, varied
from tests.toys import colour_provider, write_folder


def test_the_same_unlabelled_images_are_not_bought_further(tmp_path):
    provider, options = (
        colour_provider(expert, name="expert"),
        OPTIONS | {"budget": 70, "out": tmp_path / "a"},
    )
    pool = write_folder(tmp_path / "pool", POOL[::4], ["any"] * 75)
    fit(provider, TRAIN, unlabelled=pool, **options)
    provider.sent.clear()
    fit(provider, more(TRAIN, varied([1, 0, 0], 7)), unlabelled=pool.rename(tmp_path / "moved"), **options)
    checks = 6
    assert sum(provider.sent) <= 1 + checks


def test_labelling_an_unlabelled_image_does_not_start_teaching_again(tmp_path):
    provider = colour_provider(expert, name="expert")
    options = OPTIONS | {"budget": 70, "out": tmp_path / "a"}
    pool = write_folder(tmp_path / "pool", POOL[::4], ["any"] * 75)
    fit(provider, TRAIN, unlabelled=pool, **options)
    provider.sent.clear()
    fit(provider, more(TRAIN, (POOL[:1], TRAIN[1][:1])), unlabelled=pool, **options)
    checks = 6
    assert sum(provider.sent) <= 1 + checks


def test_unlabelled_images_may_be_labelled_but_not_forgotten(tmp_path):
    provider, options, rest = colour_provider(expert), OPTIONS | {"out": tmp_path}, varied(2, 7)
    fit(provider, TRAIN, unlabelled=rest[0], **options)
    with pytest.raises(BbadaptError, match="unlabelled images"):
        fit(provider, more(TRAIN, varied(1, 8)), **options)
    assert len(fit(provider, more(TRAIN, rest), **options).manifest.training_digests) == 42


def test_a_higher_cap_does_not_repeat_a_fit_that_had_images_to_spare(tmp_path):
    provider = colour_provider(expert, name="expert", price=0.001)
    fit(provider, TRAIN, out=tmp_path, **OPTIONS | {"budget": 48})
    provider.sent.clear()
    fit(provider, TRAIN, out=tmp_path, **OPTIONS)
    assert not provider.sent


def test_the_default_budget_of_one_pass_survives_an_interrupt(tmp_path):
    def interrupted(images):
        if len(images) > 16:
            raise KeyboardInterrupt
        return expert(images)

    options = OPTIONS | {"budget": None, "out": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        fit(colour_provider(interrupted, name="expert"), TRAIN, **options)
    assert fit(colour_provider(expert, name="expert"), TRAIN, **options).results["distinct_images"] == 36


def test_a_disk_that_fills_while_saving_leaves_the_earlier_adapter(tmp_path, monkeypatch):
    first, second = (fit(None, data, encoder="pca") for data in (TRAIN, varied(3, 7)))
    first.save(tmp_path)
    room = [None, None]

    def sync(descriptor):
        if not room:
            raise OSError("No space left on device")
        room.pop()

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(OSError, match="No space"):
        second.save(tmp_path)
    assert Adapter.load(tmp_path).results == first.results
