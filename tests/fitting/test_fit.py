"""The Python API, on toy providers that react to real pixels."""

import json
import random
import threading

import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torch.nn.functional import cross_entropy

from blackbox_adapt import Adapter, BbadaptError, ProviderError, Reply, fit, load_provider, plan_fit
from blackbox_adapt.methods import resolve_settings
from blackbox_adapt.methods.components import make_optimiser, make_prompt
from blackbox_adapt.prompts import PromptShape
from blackbox_adapt.prompts.frames import Frame
from blackbox_adapt.query.layer import DRIFT_CHECKS
from tests.tiny_models import save_classifier, save_clip, save_vit
from tests.toys import CLASSES, as_tensor, colour_images, colour_logits, colour_provider, write_folder

TRAIN, TEST = colour_images(16), colour_images(40, seed=1)


def weights(adapter):
    return [
        tensor.tolist() for part in (adapter.prompt, adapter.readout) for tensor in part.state_dict().values()
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"prompt_only": True, "encoder": "none"},
        {"prompt_only": True, "encoder": "pca"},
        {"method": "bar"},
        {"method": "vp"},
        {"method": "vp", "settings": {"optimiser": "rgf", "loss": "hinge", "directions": 3}},
    ],
    ids=str,
)
def test_a_prompt_corrects_the_provider_and_survives_saving(options, tmp_path):
    provider = colour_provider()
    adapter = fit(provider, TRAIN, test=TEST, budget=2000, **options)
    results = adapter.results
    assert results["zero_shot_accuracy"] < 0.5
    assert results["accuracy"] > 0.75
    assert results["images_sent"] <= 2000
    assert results["images_sent"] + results["test_images_sent"] == sum(provider.sent)
    # The prompt alone does it: the provider's own answer to a preprocessed image is right.
    answers = colour_logits(adapter.preprocessor()(as_tensor(TEST[0]))).argmax(1)
    assert sum(CLASSES[k] == label for k, label in zip(answers, TEST[1], strict=True)) > 0.75 * len(answers)
    adapter.save(tmp_path)
    assert Adapter.load(tmp_path, colour_provider()).evaluate(TEST)["accuracy"] == results["accuracy"]


def test_the_coordinator_has_the_papers_size():
    prompt = make_prompt(resolve_settings("blackvip"), PromptShape(224, 10, 768))
    assert sum(part.numel() for part in prompt.parameters()) == 9920


@pytest.mark.parametrize(("method", "count"), [("vp", 69840), ("bar", 37620)])
def test_published_frames_have_the_papers_size(method, count):
    assert make_prompt(resolve_settings(method, "eurosat"), PromptShape(224, 10, 0)).weights.numel() == count


@pytest.mark.parametrize("method", ["blackvip", "bar", "vp"])
def test_a_preset_keeps_none_of_the_defaults_that_depart_from_the_papers(method):
    published = resolve_settings(method, "eurosat")
    assert (published.batch_size, published.directions, published.epochs) == (128, 5, 5000)
    assert (published.start, published.cell, published.temperature) == ("random", 1, 1)
    assert not (published.normalise or published.scale_to_budget or published.guarded or published.readout)


def test_the_coordinator_starts_unseen_and_its_first_perturbations_are_smooth():
    settings = resolve_settings("blackvip")
    torch.manual_seed(0)
    prompt = make_prompt(settings, PromptShape(224, 10, 768))
    images, features = torch.full((4, 3, 224, 224), 0.5), torch.randn(4, 768)
    assert torch.equal(prompt(images, features), images)
    point = make_optimiser(settings).ask(prompt.code(features).detach(), 0, torch.default_generator)[0]
    levels = 255 * (prompt.render(point, images, features) - images)
    assert levels.square().mean().sqrt() > 2
    assert (levels[..., ::2] - levels[..., 1::2]).square().mean().sqrt() < 0.5


def test_running_out_of_memory_in_the_prompt_or_the_encoder_shrinks_the_batch(monkeypatch):
    def limited(function):
        def call(module, *arguments):
            if len(arguments[-1]) > 3:
                raise torch.OutOfMemoryError
            return function(module, *arguments)

        return call

    options = {"method": "vp", "encoder": "pca", "budget": 1000, "settings": {"batch_size": 12}}
    encoder = fit(None, TRAIN, encoder="pca").encoder
    expected = encoder.extract(as_tensor(TEST[0]))
    monkeypatch.setattr(type(encoder), "forward", limited(type(encoder).forward))
    torch.testing.assert_close(encoder.extract(as_tensor(TEST[0])), expected, atol=1e-4, rtol=0)
    monkeypatch.setattr(Frame, "render", limited(Frame.render))
    provider = colour_provider()
    assert fit(provider, TRAIN, **options).results["steps"] == provider.sent.count(2 * 3) > 0


def test_bar_chooses_labels_for_the_images_as_its_program_embeds_them(tmp_path):
    def other_labels_in_a_border(images):
        logits = colour_logits(images[:, 8:-8, 8:-8]) - torch.tensor([0, 0, 4])
        framed = (images[:, 0] == images[:, 0, :1]).flatten(1).all(1, keepdim=True)
        return torch.cat([logits - 50 * framed, logits - 50 * ~framed], 1)

    def run(budget, out=None, **settings):
        provider = colour_provider(other_labels_in_a_border, labels=list("abcdef"), name="two-faced")
        settings["labels_per_class"] = 1
        return fit(provider, TRAIN, test=TEST, method="bar", budget=budget, settings=settings, out=out)

    def labels(adapter):
        return adapter.readout.score_weight.argmax(0).tolist()

    adapter = run(300, tmp_path)
    assert labels(adapter) == labels(run(400, tmp_path)) == [3, 4, 5]
    assert adapter.results["accuracy"] > 0.75
    assert adapter.results["images_used"] == 3 * 48 + 16 * adapter.results["steps"] <= 300
    assert labels(run(300, label_choice="frequency")) == [0, 1, 2]


def test_a_seed_reproduces_a_run_and_leaves_the_callers_randomness_alone():
    def run(seed):
        return weights(fit(colour_provider(), TRAIN, method="blackvip", encoder="pca", budget=140, seed=seed))

    before = torch.get_rng_state()
    first = run(0)
    assert torch.equal(torch.get_rng_state(), before)
    torch.rand(3)
    assert run(0) == first != run(1)


def test_no_budget_is_ever_passed():
    draw = random.Random(0)
    for _ in range(12):
        provider, budget = colour_provider(price=0.001), draw.randint(48, 500)
        options = draw.choice(
            [{"encoder": "none"}, {"encoder": "pca", "prompt_only": True}, {"method": "bar"}]
        )
        try:
            results = fit(provider, TRAIN, budget=budget, **options).results
        except BbadaptError as error:
            assert "too small" in str(error)
            assert not provider.sent
        else:
            assert results["images_sent"] == sum(provider.sent) <= budget


def test_max_cost_covers_the_test_images_too():
    provider = colour_provider(price=0.01)
    results = fit(provider, TRAIN, test=TEST, method="vp", max_cost=5).results
    assert results["accuracy"] is not None
    assert 4 < results["cost_usd"] == sum(provider.sent) / 100 <= 5


@pytest.mark.parametrize(
    ("info", "options", "message"),
    [
        ({}, {"budget": 47}, "--budget 47 is too small: this fit needs at least 48"),
        ({}, {"budget": 100, "prompt_only": True}, "too small"),
        ({"price": 0.01}, {}, "may cost money"),
        ({"host": "127.0.0.1"}, {}, "may cost money"),
        ({"host": "127.0.0.1"}, {"max_cost": 1}, "needs a price"),
        ({"price": 0.01}, {"max_cost": 0.3}, "--max-cost is too small"),
        ({"labels": ["x", "y", "z"]}, {"prompt_only": True}, "labels are the classes"),
        ({}, {"method": "blackvap"}, "Unknown method"),
        ({}, {"method": "bar", "preset": "mars"}, "Unknown preset"),
        ({}, {"settings": {"radius": "-1"}}, "radius"),
        ({}, {"settings": {"optimiser": "adam"}}, "Unknown optimiser"),
        ({"min_size": 80}, {"size": 64}, "--size must be from 80"),
    ],
)
def test_mistakes_are_found_before_any_image_is_sent(info, options, message):
    provider = colour_provider(**info)
    with pytest.raises(BbadaptError, match=message):
        fit(provider, TRAIN, encoder="none", **options)
    assert not provider.sent


def test_planning_sends_nothing_and_gives_the_free_estimate():
    provider = colour_provider(price=0.002, rate=10)
    job = plan_fit(provider, TRAIN, test=TEST, encoder="pca")
    assert not provider.sent
    assert (job.plan.budget, job.plan.test) == (2 * 48 + 2500, 240)
    assert job.plan.cost_usd == pytest.approx(2836 * 0.002)
    assert job.plan.seconds == pytest.approx(283.6)
    assert 0.7 < job.local_estimate < 1


def test_a_provider_that_ignores_the_image_is_found_quickly():
    provider = colour_provider(lambda images: torch.ones(len(images), 3), name="constant")
    with pytest.raises(ProviderError, match="never react"):
        fit(provider, TRAIN, encoder="none")
    assert sum(provider.sent) == 20


def test_perturbations_that_round_away_are_not_paid_for(caplog):
    provider = colour_provider(name="colours")
    with pytest.raises(BbadaptError, match="round away"):
        fit(provider, TRAIN, method="vp", settings={"radius": 1e-6})
    assert sum(provider.sent) == 48
    fit(provider, TRAIN, method="bar", preset="eurosat", budget=400)
    assert "most round away" in caplog.text


def other_labels(images):
    """An open vocabulary, cut to two labels and rounded."""
    scores = (colour_logits(images) * torch.tensor([1.5, 1.5, 1])).softmax(1)
    best = scores.topk(2)
    rows = zip(best.indices.tolist(), best.values.tolist(), strict=True)
    return [{["sky", "grass", "brick"][k]: round(v, 2) for k, v in zip(*row, strict=True)} for row in rows]


@pytest.mark.parametrize(
    "options",
    [
        {"encoder": "none"},
        {"method": "bar"},
        {"method": "vp", "settings": {"mapping": "linear"}},
    ],
    ids=str,
)
def test_labels_that_are_not_the_classes(options):
    provider = colour_provider(other_labels, kind="probabilities", labels=None)
    results = fit(provider, TRAIN, test=TEST, budget=700, **options).results
    assert results["zero_shot_accuracy"] is None
    assert results["accuracy"] > 0.7


def test_an_open_vocabulary_counts_as_the_classes_even_if_some_are_never_named():
    def label_only(images):
        return [CLASSES[k].upper() for k in colour_logits(images).argmax(1)]

    provider = colour_provider(label_only, kind="probabilities", labels=None)
    results = fit(provider, colour_images(16, noise=0.03), test=TEST, method="none", encoder="none").results
    assert 0.3 < results["zero_shot_accuracy"] < 0.5


@pytest.mark.parametrize("encoder", ["scratch", "pca", save_vit, save_classifier, save_clip])
def test_every_kind_of_encoder_serves_the_readout_and_the_coordinator(encoder, tmp_path):
    name = encoder if isinstance(encoder, str) else encoder(tmp_path / "encoder")
    local = fit(None, TRAIN, test=TEST, encoder=name, out=tmp_path / "local")
    assert local.results["accuracy"] > 0.7
    assert Adapter.load(tmp_path / "local").evaluate(TEST)["accuracy"] == local.results["accuracy"]
    fitted = fit(colour_provider(), TRAIN, method="blackvip", encoder=name, budget=130, out=tmp_path / "vip")
    images = as_tensor(TEST[0][:3])
    assert torch.equal(Adapter.load(tmp_path / "vip").preprocessor()(images), fitted.preprocessor()(images))


def test_predict_abstains_and_reports_bad_images_in_place(tmp_path):
    def picky(images):
        rows = colour_logits(images).tolist()
        return [
            ProviderError("too dark") if image.max() == 0 else row
            for image, row in zip(images, rows, strict=True)
        ]

    adapter = fit(colour_provider(picky), TRAIN, method="none", encoder="none")
    sure = colour_images(1, noise=0, signal=0.3)[0][0]
    unsure = colour_images(1, noise=0, signal=0)[0][0]
    answers = adapter.predict([sure, tmp_path / "gone.png", 0 * sure, unsure], abstain_below=0.9)
    assert [answer.label for answer in answers] == ["blue", None, None, None]
    assert [bool(answer.error) for answer in answers] == [False, True, True, False]
    assert "too dark" in answers[2].error
    assert 0.3 < answers[3].confidence < 0.9


@pytest.fixture
def saved(tmp_path):
    fit(colour_provider(name="colours"), TRAIN, method="none", encoder="none", out=tmp_path / "adapter")
    return tmp_path / "adapter"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "Upgrade bbadapt"),
        ({"classes": ["a", "b"]}, "damaged"),
        ({"weights_sha256": "0"}, "damaged"),
        ({"surprise": 1}, "damaged"),
        ({"prompt_kept": True, "settings": {"prompt": "os:abort"}}, "--trust-code"),
    ],
)
def test_a_changed_adapter_is_refused(saved, change, message):
    path = saved / "adapter.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(BbadaptError, match=message):
        Adapter.load(saved)


@pytest.mark.parametrize("info", [{"name": "other"}, {"labels": CLASSES[::-1]}, {"labels": list("abc")}])
def test_another_provider_is_refused(saved, info):
    with pytest.raises(BbadaptError, match="fitted to"):
        Adapter.load(saved, colour_provider(**{"name": "colours"} | info))


def test_an_adapter_pins_its_model_and_encoder(tmp_path):
    model, encoder = save_clip(tmp_path / "clip"), save_vit(tmp_path / "vit")
    fit(load_provider("local-clip", model=model), TRAIN, method="none", encoder=encoder, out=tmp_path / "out")
    assert len(Adapter.load(tmp_path / "out").predict(TEST[0][:2])) == 2
    save_clip(tmp_path / "clip", num_hidden_layers=1)
    with pytest.raises(BbadaptError, match="has changed"):
        Adapter.load(tmp_path / "out").predict(TEST[0][:2], send="all")
    save_vit(tmp_path / "vit", num_hidden_layers=1)
    with pytest.raises(BbadaptError, match="has changed"):
        Adapter.load(tmp_path / "out")


def test_numbered_classes_are_not_taken_for_a_wider_models_columns():
    images, labels = TRAIN
    numbered = images, [str(CLASSES.index(label)) for label in labels]
    for width, named in ((1, True), (2, False)):
        provider = colour_provider(lambda images, n=width: colour_logits(images).repeat(1, n), labels=None)
        assert (
            "zero_shot" in fit(provider, numbered, method="none", encoder="none").results["parts"]
        ) == named


def test_evaluate_spends_nothing_on_a_score_that_it_cannot_finish():
    provider = colour_provider(price=0.01)
    adapter = fit(provider, TRAIN, method="none", encoder="none", budget=48)
    with pytest.raises(BbadaptError, match="--max-cost"):
        adapter.evaluate(colour_images(100, seed=2), max_cost=2.99)
    assert sum(provider.sent) == 48


def test_an_adapter_notices_that_its_model_has_a_new_version():
    def versioned(version):
        return colour_provider(lambda images: Reply(colour_logits(images), version))

    adapter = fit(versioned("1"), TRAIN, method="none", encoder="none")
    adapter.connect(versioned("2"))
    with pytest.raises(BbadaptError, match="fitted to model version 1"):
        adapter.predict(TEST[0][:2])


def test_refused_images_cost_only_themselves():
    def picky(images):
        rows = zip(images.float().mean((1, 2, 3)).tolist(), colour_logits(images).tolist(), strict=True)
        return [ProviderError("too dark") if level < 95 else row for level, row in rows]

    test = [*TEST[0], 0 * TEST[0][0]], [*TEST[1], "red"]
    adapter = fit(colour_provider(picky), TRAIN, test=test, encoder="none", prompt_only=True)
    assert adapter.results["accuracy"] > 0.7
    assert any("refused: image" in note for note in adapter.results["notes"])
    scored = adapter.evaluate(test)
    assert (scored["accuracy"], scored["images"] + len(scored["refused"])) == (
        adapter.results["accuracy"],
        121,
    )
    assert scored["refused"]


def test_a_learning_curve_that_a_spreadsheet_rewrote_does_no_harm(saved):
    (saved / "history.csv").write_text("step;images\n0;48\n")
    assert Adapter.load(saved).classes == CLASSES


def test_blackvip_lowers_the_loss_of_a_real_classifier_on_real_digits():
    """A model of the plain digits, shown overexposed ones."""
    digits = load_digits()
    model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.05).fit(
        digits.data[200:] / 16, digits.target[200:]
    )

    def logits(images):
        small = torch.nn.functional.avg_pool2d(images.float().mean(3) / 255, 4)
        return torch.from_numpy(model.decision_function(small.flatten(1).double().numpy()))

    pale = (
        (100 + 16 * digits.images[:60])
        .clip(0, 255)
        .astype("uint8")[..., None]
        .repeat(3, 3)
        .repeat(4, 1)
        .repeat(4, 2)
    )
    provider = colour_provider(logits, labels=None)
    data = list(pale), [str(label) for label in digits.target[:60]]
    adapter = fit(provider, data, method="blackvip", encoder="pca", budget=700)
    images, targets = torch.from_numpy(pale), torch.from_numpy(digits.target[:60])
    before, after = (
        cross_entropy(logits(each), targets) for each in (images, adapter.preprocessor()(images))
    )
    assert after < 0.95 * before


def test_too_few_labels_are_refused_before_anything_is_sent_unless_a_regression_reads_them():
    provider = colour_provider(lambda images: colour_logits(images)[:, :2], labels=["x", "y"])
    for method in ("vp", "bar"):
        with pytest.raises(BbadaptError, match="2 labels, too few to assign to 3 classes"):
            fit(provider, TRAIN, method=method)
    assert not provider.sent
    for options in ({"method": "none"}, {"method": "vp", "settings": {"mapping": "linear"}}):
        assert (
            fit(provider, TRAIN, test=TEST, encoder="none", budget=200, **options).results["accuracy"] > 0.6
        )


def test_a_cap_too_low_for_a_prompt_names_the_budget_that_learns_one():
    (note,) = plan_fit(colour_provider(), TRAIN, encoder="none", budget=195).notes
    assert "at least 196 images" in note
    assert plan_fit(colour_provider(), TRAIN, encoder="none", budget=196).plan.training


def test_the_next_batch_is_prepared_while_a_remote_provider_answers(monkeypatch):
    provider = colour_provider(host="remote", max_batch=16)
    adapter = fit(provider, TRAIN, method="vp", encoder="pca", budget=200)
    adapter.connect(colour_provider())
    local = [each.confidence for each in adapter.predict(TEST[0])]
    prepared, extract, predict = threading.Semaphore(0), adapter.encoder.extract, provider.predict

    def counting(pixels, **options):
        prepared.release(len(pixels))
        return extract(pixels, **options)

    def waiting(images):
        # The first request of the first batch returns only when the second has been prepared too.
        assert provider.sent or all(prepared.acquire(timeout=20) for _ in TEST[0])
        return predict(images)

    monkeypatch.setattr(adapter.encoder, "extract", counting)
    monkeypatch.setattr(provider, "predict", waiting)
    provider.sent.clear()
    adapter.connect(provider)
    predictions = adapter.stream(TEST[0])
    first = next(predictions)
    assert 64 <= sum(provider.sent) <= 64 + DRIFT_CHECKS
    assert [each.confidence for each in (first, *predictions)] == pytest.approx(local, abs=1e-5)


def test_unreadable_files_keep_their_places_among_a_remote_providers_answers(tmp_path):
    adapter = fit(colour_provider(host="remote", max_batch=16), TRAIN, method="vp", budget=200)
    good = sorted(map(str, write_folder(tmp_path, *TEST).glob("*/*.png")))
    # The second batch has no readable image at all.
    paths = good[:60] + [str(tmp_path / f"{number}.png") for number in range(70)] + good[60:]
    predictions = adapter.predict(paths)
    assert [each.name for each in predictions] == paths
    answered = [each for each in predictions if not each.error]
    assert [(each.name, each.label) for each in answered] == [
        (each.name, each.label) for each in adapter.predict(good)
    ]
