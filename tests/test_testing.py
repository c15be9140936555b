"""`check_provider` passes sound providers and can fail on each thing that it checks."""

import threading
from dataclasses import replace

import pytest
import torch

from blackbox_adapt import Provider, ProviderInfo, from_function
from blackbox_adapt.testing import CheckFailed, check_provider, images_needed, run_checks


def sound(images):
    return images.float().mean((1, 2)) / 32


def noisy(amount):
    generator = torch.Generator().manual_seed(0)
    return lambda images: sound(images) + amount * torch.rand(len(images), 3, generator=generator)


def top(count):
    def predict(images):
        values, indices = noisy(0.15)(images).softmax(1).topk(count)
        return [
            dict(zip(map(str, i), v, strict=True))
            for i, v in zip(indices.tolist(), values.tolist(), strict=True)
        ]

    return predict


def sharing_a_buffer(threads):
    held, together = [], threading.Barrier(threads, timeout=60)

    def predict(images):
        held[:] = [images]
        if threading.current_thread().name.startswith("ThreadPoolExecutor"):
            together.wait()
        return sound(held[0])

    return predict


def refusing(condition):
    return lambda images: 1 / 0 if condition(images) else sound(images)


def failures(provider):
    return [check.name for check in run_checks(provider) if check.problem]


@pytest.mark.parametrize(
    ("function", "info"),
    [
        (sound, {"max_concurrency": 4, "min_size": 8, "max_size": 64}),
        (sound, {"max_batch": 1}),
        (sound, {"max_batch": 3}),
        (sound, {"max_request_bytes": 4000}),
        (noisy(0.15), {}),
        (lambda images: noisy(0.15)(images) - 0.99 * sound(images), {}),
        (lambda images: sound(images) + torch.tensor([0.15, -0.15, 0]) * (len(images) > 1), {}),
        (top(2), {"kind": "probabilities"}),
        (lambda images: ["one label"] * len(images), {"kind": "probabilities"}),
    ],
)
def test_sound_providers_pass_with_the_promised_number_of_images(function, info):
    sent = []
    info = {"kind": "logits", "image_size": 32, **info}
    provider = from_function(lambda images: sent.append(len(images)) or function(images), name="f", **info)
    check_provider(provider)
    check_provider(provider)
    assert sum(sent) == 2 * images_needed(provider.info)


@pytest.mark.parametrize(
    ("check", "function", "info"),
    [
        ("description", sound, {"identity": {"model": object()}}),
        ("description", sound, {"min_size": 64}),
        ("description", sound, {"kind": "scores"}),
        ("shapes", lambda images: sound(images)[0], {}),
        ("shapes", sound, {"labels": ["a", "b"]}),
        ("shapes", sound, {"kind": "probabilities"}),
        ("shapes", lambda images: sound(images) * torch.nan, {}),
        ("shapes", lambda images: sound(images.floor_divide_(2)), {}),
        ("sensitivity", lambda images: torch.ones(len(images), 3), {}),
        ("repeatability", noisy(2), {}),
        ("order", lambda images: sound(images).flip(0), {}),
        ("order", lambda images: sound(images).flip(0) / 100, {}),
        ("batch independence", lambda images: sound(images) + sound(images).mean(0), {}),
        ("limits", refusing(lambda images: len(images) > 8), {}),
        ("limits", refusing(lambda images: images.shape[1] < 16), {"min_size": 8}),
        ("limits", refusing(lambda images: images.shape[1] > 32), {"max_size": 64}),
        ("thread safety", sharing_a_buffer(4), {"max_concurrency": 4}),
    ],
)
def test_each_check_can_fail(check, function, info):
    provider = from_function(function, **{"kind": "logits", "image_size": 32, **info})
    with pytest.raises(CheckFailed, match=f"^{check}: "):
        check_provider(provider)


def test_a_secret_fails_the_identity_and_stays_out_of_the_report():
    provider = from_function(sound, name="hunter2", kind="logits")
    provider.secrets = ["hunter2"]
    assert failures(provider) == ["description"]
    provider = from_function(lambda images: {}["hunter2"])
    provider.secrets = ["hunter2"]
    with pytest.raises(CheckFailed, match=r"KeyError: '\*\*\*'"):
        check_provider(provider)


class Texts(Provider):
    def __init__(self, forgets, info=None):
        self.forgets, self.info = forgets, info or ProviderInfo(identity={"model": 1}, kind="logits")

    def with_texts(self, texts):
        changes = {"labels": texts, "identity": {"model": 1, "texts": texts}}
        changes.pop(self.forgets, None)
        return Texts(self.forgets, replace(self.info, **changes))

    def predict(self, images):
        label = "other" if self.forgets == "keys" else self.info.labels[0]
        return [{label: score} for score in sound(images)[:, 0].tolist()]


@pytest.mark.parametrize(
    ("forgets", "failed"),
    [(None, []), ("labels", ["description"]), ("identity", ["description"]), ("keys", ["shapes"])],
)
def test_texts_are_bound_first(forgets, failed):
    assert failures(Texts(forgets)) == failed
