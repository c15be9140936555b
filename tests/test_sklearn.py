import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from blackbox_adapt import BbadaptError, fit
from blackbox_adapt.sklearn import AdapterClassifier
from tests.toys import SIZE, colour_images, colour_logits, colour_provider, write_folder

IMAGES, NAMES = colour_images(6, noise=0.01)
X = np.stack(IMAGES)
SMALL = {"method": "none", "encoder": "pca", "size": SIZE}


@pytest.mark.parametrize(
    "values", [[10, 2, -1], [10.0, 2.0, 3.0], ["class 10", "class 2", " B"], [True, False, True]]
)
def test_labels_keep_their_type_and_columns_follow_classes(values):
    y = np.repeat(values, 6)
    model = AdapterClassifier(None, **SMALL).fit(X, y)
    assert model.classes_.tolist() == sorted(set(values))
    assert model.predict(X).dtype == y.dtype and (model.predict(X) == y).all()
    probabilities = model.predict_proba(X)
    assert probabilities.sum(1) == pytest.approx(1, abs=1e-12)
    assert (model.classes_[probabilities.argmax(1)] == y).all()


def test_cross_validation_and_a_grid_search_pay_for_each_image_once():
    sent = []

    def recording(images):
        sent.extend(image.tobytes() for image in images.numpy())
        return colour_logits(images)

    provider = colour_provider(recording, name="colours", price=0.01)
    model = AdapterClassifier(provider, method="none", encoder="none", max_cost=1)
    assert cross_val_score(model, X, NAMES, cv=3, error_score="raise").tolist() == [1, 1, 1]
    search = GridSearchCV(
        model, {"shots": np.array([1, 3])}, cv=2, scoring="neg_log_loss", error_score="raise"
    )
    assert search.fit(IMAGES, NAMES).best_estimator_.adapter_.classes == sorted(set(NAMES))
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert [sent.count(image.tobytes()) for image in X] == [1] * len(X)


def test_pipelines_of_arrays_and_of_data_frames(tmp_path):
    unflatten = FunctionTransformer(lambda rows: rows.reshape(-1, SIZE, SIZE, 3))
    pipeline, flat = make_pipeline(unflatten, AdapterClassifier(None, **SMALL)), X.reshape(len(X), -1)
    assert pipeline.fit(flat, NAMES).score(flat, NAMES) == 1

    paths = sorted(map(str, write_folder(tmp_path, IMAGES, NAMES).glob("*/*.png")))
    frame, y = pd.DataFrame({"weight": 1, "path": paths}), pd.Series(NAMES, dtype="category")
    only_paths = make_column_transformer(("passthrough", ["path"]))
    for model in (
        AdapterClassifier(None, **SMALL),
        make_pipeline(only_paths, AdapterClassifier(None, **SMALL)),
    ):
        assert cross_val_score(model, frame, y, cv=2, error_score="raise").tolist() == [1, 1]


def test_it_takes_every_keyword_of_fit_and_survives_clone_and_pickle():
    model = AdapterClassifier("tests.toys:named_colour_provider", method="none", encoder="none", seed=3)
    assert model.get_params().keys() == inspect.signature(fit).parameters.keys() - {"data"}
    copy = pickle.loads(pickle.dumps(model.fit(X, NAMES)))
    assert (copy.predict_proba(X) == model.predict_proba(X)).all()
    assert clone(model).get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        clone(model).predict(X)
    with pytest.raises(TypeError, match="shoots"):
        AdapterClassifier(None, shoots=3)


def test_it_spends_only_under_a_cap():
    provider = colour_provider(price=0.01)
    model = AdapterClassifier(provider, method="none", encoder="none")
    with pytest.raises(BbadaptError, match="may cost money"):
        model.fit(X, NAMES)
    assert not provider.sent
    model.set_params(max_cost=0.5).fit(X, NAMES)
    provider.sent.clear()
    with pytest.raises(BbadaptError, match="max-cost"):
        model.predict(np.stack(colour_images(30, seed=1)[0]))
    assert sum(provider.sent) <= 50


def test_what_cannot_be_answered_is_an_error_and_never_a_label(tmp_path):
    model = AdapterClassifier(None, **SMALL)
    with pytest.raises(BbadaptError, match=r"'1' and '1\.0'"):
        model.fit(X, ["1", "1.0", "2"] * 6)
    with pytest.raises(ValueError, match="continuous"):
        model.fit(X, np.linspace(0, 1, len(X)))
    with pytest.raises(BbadaptError, match=r"gone\.png"):
        model.fit(X, NAMES).predict([IMAGES[0], tmp_path / "gone.png"])
