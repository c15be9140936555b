"""A model that changes behind an adapter never yields a label, and noise is never taken for a change."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from blackbox_adapt import ProviderError, Reply, fit, from_function
from blackbox_adapt.adapter import migrations
from blackbox_adapt.core.scores import ScoreSpace
from blackbox_adapt.query import guard
from blackbox_adapt.query.drift import DRIFT_CHECKS, ModelChanged, agree
from blackbox_adapt.query.reference import CARDS, Reference, cards
from tests.query.test_layer import quick_retries  # noqa: F401
from tests.servers import colour_images
from tests.servers.model import LABELS, probabilities, ranked

TRAIN = colour_images(4, size=16)


def new_images(count, seed=1):
    images, labels = colour_images(-(-count // 3), seed=seed, size=16)
    return images[:count], labels[:count]


class Model:
    """A remote provider in this process. `change` alters each image's scores by label, or their form."""

    def __init__(self, form="scores", noise=0.0, **info):
        self.form, self.noise, self.sent = form, noise, 0
        self.swapped, self.reverses, self.change = False, False, lambda reply: reply
        self.random = np.random.default_rng(0)
        info = {"name": "model", "host": "h", "price": 0.01, "image_size": 16, "max_batch": 1} | info
        self.provider = from_function(self.predict, **info)

    def predict(self, images):
        self.sent += len(images)
        replies = [self.change(self.reply(image)) for image in images.numpy()]
        return Reply(replies[:: -1 if self.reverses else 1], "AllTraffic")

    def reply(self, image):
        scores = probabilities(np.roll(image, self.swapped, 2))
        scores = (scores * self.random.normal(1, self.noise, len(scores))).clip(0, 1)
        forms = {"scores": dict(ranked(scores)), "top 3": dict(ranked(scores)[:3]), "vector": scores}
        return forms.get(self.form, LABELS[scores.argmax()])

    def fit(self, **options):
        adapter = fit(self.provider, TRAIN, method="none", encoder="none", budget=100, **options)
        self.sent = 0
        return adapter


def labels(predictions):
    return [each.label for each in predictions]


def renamed(rename):
    def change(reply):
        return rename(reply) if isinstance(reply, str) else {rename(key): reply[key] for key in reply}

    return change


def as_format_1(adapter):
    """With only what the migration can work out about its provider."""
    record = adapter.manifest.provider
    record.reference = Reference(form=migrations._form_of_replies(record.model_dump()))
    return adapter


@pytest.mark.parametrize("count", [1, 200])
@pytest.mark.parametrize("form", ["scores", "top 3", "vector", "label"])
def test_a_swapped_model_is_found_before_any_image_is_sent_and_may_come_back(form, count):
    model, (images, _) = Model(form), new_images(count)
    adapter = model.fit()
    model.swapped = True
    with pytest.raises(ModelChanged):
        adapter.predict(images, fresh=count == 1)
    assert model.sent <= DRIFT_CHECKS
    model.swapped = False
    assert None not in labels(adapter.predict(images))


@pytest.mark.parametrize("count", [30, 120])
def test_cached_replies_do_not_hide_a_swap_whatever_the_version_says(count):
    model = Model()
    adapter = model.fit()
    assert adapter.evaluate(new_images(count))["accuracy"] == 1
    model.swapped = True
    with pytest.raises(ModelChanged):
        adapter.evaluate(new_images(count))


@pytest.mark.parametrize("max_batch", [1, 8])
def test_a_swap_in_mid_run_yields_no_label_and_leaves_nothing_wrong_in_the_cache(max_batch):
    model, (images, truth) = Model(max_batch=max_batch), new_images(300)
    adapter, seen = model.fit(), []
    model.change = lambda reply: setattr(model, "swapped", model.sent > 150) or reply
    with pytest.raises(ModelChanged):
        seen.extend(adapter.stream(images))
    assert 100 < len(seen) <= 150
    assert labels(seen) == truth[: len(seen)]
    model.swapped, model.change, model.sent = False, lambda reply: reply, 0
    assert labels(adapter.predict(images)) == truth
    assert model.sent <= 300 - len(seen) + 2 * DRIFT_CHECKS


@pytest.mark.parametrize("cached", [0, 180])
def test_a_swap_among_a_jobs_last_few_images_yields_no_wrong_label(cached):
    model, (images, truth) = Model(), new_images(200)
    adapter, seen = model.fit(), []
    if cached:
        adapter.predict(images[:cached])
    model.change = lambda reply: setattr(model, "swapped", model.sent > 203) or reply
    with pytest.raises(ModelChanged):
        seen.extend(adapter.stream(images))
    assert labels(seen) == truth[: len(seen)]


def test_a_swap_during_a_fit_ends_it_and_a_new_fit_mixes_nothing(tmp_path):
    model = Model()
    model.change = lambda reply: setattr(model, "swapped", model.swapped or model.sent > 14) or reply
    with pytest.raises(ModelChanged):
        model.fit(out=tmp_path / "first")
    with pytest.raises(ModelChanged):
        model.fit(out=tmp_path / "first")
    assert model.fit(out=tmp_path / "second").evaluate(new_images(30))["accuracy"] == 1


@pytest.mark.parametrize("stored_format", [1, 2])
@pytest.mark.parametrize("rename", [str.upper, "/m/{}".format], ids=["upper case", "other names"])
@pytest.mark.parametrize("form", ["scores", "top 3", "label"])
def test_renamed_labels_are_refused_even_just_after_a_check(form, rename, stored_format):
    model, (images, _) = Model(form), new_images(6)
    adapter = model.fit() if stored_format == 2 else as_format_1(model.fit())
    adapter.predict(new_images(3, seed=2)[0])
    expected = labels(adapter.predict(images, fresh=True))
    model.change = renamed(rename)
    with pytest.raises(ModelChanged):
        adapter.predict(images, fresh=True)
    model.change = lambda reply: reply
    assert labels(adapter.predict(images)) == expected


@pytest.mark.parametrize("card", range(CARDS))
def test_renamed_labels_are_a_change_whichever_card_is_sent_first(card, monkeypatch):
    """One card's label is new to this adapter, so only that card's renamed reply has an acceptable form."""
    monkeypatch.setattr(guard._CHOICE, "randrange", lambda _: card)
    model = Model("label")
    adapter = as_format_1(model.fit())
    adapter.predict(new_images(3, seed=2)[0])
    model.change = renamed(str.upper)
    with pytest.raises(ModelChanged):
        adapter.predict(new_images(6)[0], fresh=True)


def test_an_adapter_of_format_1_is_protected_from_its_first_large_job(tmp_path, monkeypatch):
    model = Model()
    adapter = as_format_1(model.fit())
    monkeypatch.setenv("BBADAPT_CACHE_DIR", str(tmp_path / "empty cache"))
    adapter.predict(new_images(120)[0])
    model.swapped = True
    with pytest.raises(ModelChanged):
        adapter.predict(new_images(120, seed=2)[0])


@pytest.mark.parametrize(
    "change",
    [
        lambda reply: list(reply.values()),
        lambda reply: max(reply, key=reply.get),
        lambda reply: [],
        lambda reply: dict.fromkeys(reply, 0.0),
    ],
    ids=["vector", "bare label", "nothing", "zeros"],
)
def test_replies_of_another_form_are_refused(change):
    model = Model()
    adapter = model.fit()
    adapter.predict(new_images(1, seed=2)[0])
    model.change = change
    with pytest.raises(ModelChanged):
        adapter.predict(new_images(3)[0])


@pytest.mark.parametrize("form", ["scores", "label"])
def test_a_service_that_says_it_is_loading_is_waited_for(form):
    model, (images, _) = Model(form), new_images(6)
    model.change = lambda reply: "Model is loading" if model.sent <= 5 else reply
    adapter = model.fit()
    assert "Model is loading" not in adapter.manifest.provider.space.labels
    first = adapter.predict(images)
    assert first == adapter.predict(images, fresh=True)


@pytest.mark.parametrize(("kind", "valid"), [("logits", False), ("confidences", True)])
def test_an_empty_reply_is_valid_only_from_a_labelling_service(kind, valid):
    model, (images, _) = Model("top 3", kind=kind), new_images(6)
    adapter = model.fit()
    odd = model.reply(images[2])
    model.change = lambda reply: {} if reply == odd else reply
    errors = [each.error for each in adapter.predict(images)]
    assert [bool(error) for error in errors] == [False, False, not valid, False, False, False]
    assert ScoreSpace(["a", "b"], kind)([{}]).abs().max() == 0


def test_an_unusual_image_may_get_labels_that_the_fit_never_saw():
    model = Model("label")
    adapter = model.fit()
    pale = np.arange(235, 255, dtype=np.uint8).reshape(-1, 1, 1, 1) * np.ones((16, 16, 3), np.uint8)
    assert None not in labels(adapter.predict(pale))
    assert model.sent <= len(pale) + CARDS + 2


def test_a_stray_word_from_a_label_only_service_is_never_believed():
    model, (images, _) = Model("label"), new_images(30)
    adapter = model.fit()
    expected = adapter.predict(images)
    model.sent, model.change = 0, lambda reply: "Zzz" if model.sent in (5, 9, 20) else reply
    assert adapter.predict(images, fresh=True) == expected


def test_requests_that_are_split_between_two_models_are_noticed():
    model = Model()
    adapter = model.fit()
    model.change = lambda reply: setattr(model, "swapped", model.sent % 3 == 0) or reply
    model.swapped = True
    with pytest.raises(ModelChanged, match="another model"):
        adapter.predict(new_images(100)[0])


@pytest.mark.parametrize("form", ["scores", "vector", "label"])
def test_batches_out_of_order_fail_a_fit_and_an_adapter(form):
    model = Model(form, max_batch=4)
    adapter = model.fit()
    model.reverses = True
    with pytest.raises(ProviderError, match="order of its images"):
        adapter.predict(new_images(20)[0])
    with pytest.raises(ProviderError, match="order of its images"):
        model.fit()


def test_real_images_test_the_order_when_every_card_gets_the_same_label():
    model = Model("label", max_batch=4)
    known = {model.reply(card) for card in cards(16).numpy()}
    model.reply = lambda image: (
        "other" if image.std() > 55 else min(known) * int(image.mean((0, 1)).argmax() + 1)
    )
    assert {model.reply(card) for card in cards(16).numpy()} == {"other"}
    model.reverses = True
    with pytest.raises(ProviderError, match="order of its images"):
        model.fit()


@pytest.mark.parametrize("noisy_from", ["the fit", "later"])
@pytest.mark.parametrize("form", ["scores", "top 3", "vector", "label"])
def test_noise_is_not_a_change_and_hides_none(form, noisy_from):
    model, (images, _) = Model(form, noise=0.03 * (noisy_from == "the fit")), new_images(100)
    adapter = model.fit()
    model.noise = 0.03
    first = adapter.predict(images)
    for _ in range(5):
        model.sent = 0
        assert adapter.predict(images) == first
        assert CARDS <= model.sent <= DRIFT_CHECKS
    model.swapped = True
    with pytest.raises(ModelChanged):
        adapter.predict(images)


@pytest.mark.parametrize("odd", range(1, 9))
def test_one_odd_reply_while_measuring_or_checking_blocks_nothing(odd):
    model = Model()
    model.change = lambda reply: (
        dict(zip(reply, reversed(reply.values()), strict=True)) if model.sent == odd else reply
    )
    adapter = model.fit()
    adapter.predict(new_images(1)[0])
    assert model.sent <= DRIFT_CHECKS + 1


def test_small_jobs_share_a_recent_check_and_large_ones_make_their_own(monkeypatch):
    model, (images, _) = Model(), new_images(110)
    adapter = model.fit()
    for image in images[:10]:
        adapter.predict(image[None])
    assert model.sent == 10 + CARDS
    adapter.predict(images)
    model.sent = 0
    adapter.predict(images)
    assert model.sent == CARDS
    monkeypatch.setattr(guard, "RECENT_SECONDS", 0)
    adapter.predict(images[:1])
    assert model.sent == 2 * CARDS


def test_threads_that_share_a_predictor_share_its_check_and_pay_once():
    model, (images, truth) = Model(max_concurrency=4), new_images(12)
    with model.fit().predictor() as predictor, ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda _: labels(predictor.predict(images)), range(6))) == [truth] * 6
        assert predictor.images_sent == 12 + CARDS


def test_a_free_local_provider_with_an_identity_pays_for_no_check():
    model = Model(host=None, price=None)
    adapter = model.fit()
    adapter.predict(new_images(120)[0])
    assert (adapter.results["images_sent"], model.sent) == (12, 120)


def test_the_cards_never_change():
    assert cards(224).sum((1, 2, 3)).tolist() == [10428800, 10160640, 11036565, 19785627]
    assert len(torch.unique(cards(8), dim=0)) == CARDS


@pytest.mark.parametrize(
    ("one", "other", "kind", "same"),
    [
        ({"a": 25.1, "b": 20.0}, {"a": 25.25, "b": 19.9}, "logits", True),
        ({"a": 25.1, "b": 20.0}, {"a": 24.0, "b": 21.0}, "logits", False),
        ({"a": 0.02}, {"a": 0.03}, "confidences", True),
        ({"a": 1.234e-4}, {"a": 4.321e-4}, "confidences", False),
        ({"a": 0.91, "b": 0.041}, {"a": 0.91, "c": 0.042}, "probabilities", True),
        ({"a": 0.51, "b": 0.45}, {"a": 0.51, "c": 0.04}, "probabilities", False),
        (
            {"a": 0.99, "b": 0.00912, "c": 1.2e-4},
            {"a": 0.99, "c": 0.00912, "b": 1.2e-4},
            "probabilities",
            False,
        ),
        ({"a": 1.0}, {"b": 1.0}, "confidences", False),
        ({}, {}, "confidences", True),
        ({}, {"a": 0.9}, "confidences", False),
        ({"a": 0.0}, {"a": 0.0}, "confidences", True),
    ],
)
def test_rounding_and_precision_are_not_a_change(one, other, kind, same):
    assert agree([one], [other], kind, 0) == agree([other], [one], kind, 0) == same
