"""An adapter as a scikit-learn classifier."""

from __future__ import annotations

import inspect
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from .core.signatures import passes_keywords_to
from .data.labels import class_name, fold
from .data.listing import raise_problems
from .errors import DataError
from .fitting.api import fit
from .provider import Provider

__all__ = ["AdapterClassifier"]


class AdapterClassifier(ClassifierMixin, BaseEstimator):
    """`blackbox_adapt.fit` and `Adapter.predict` as an estimator, which takes the keywords of `fit`.

    `X` holds one image a row: a list or array of paths, PIL images or arrays, one N x H x W x 3 array, or a
    data frame with a column of paths. After `fit`, `adapter_` is the adapter and `classes_` the labels.
    """

    provider: Provider | str | None
    max_cost: float | None
    rate: float | None

    @passes_keywords_to(fit)
    def __init__(self, provider: Provider | str | None, **options: Any) -> None:
        """A provider that may cost money needs `budget` or `max_cost`.

        `max_cost` caps each call of `fit`, `predict`, `predict_proba` and `score` by itself.
        """
        arguments = inspect.signature(AdapterClassifier).bind(provider, **options)
        arguments.apply_defaults()
        self.__dict__.update(arguments.arguments)

    def fit(self, X: Any, y: Any) -> Self:
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        classes = np.unique(y)
        spellings: dict[str, Any] = {}
        for label in classes.tolist():
            if (first := spellings.setdefault(fold(class_name(label)), label)) != label:
                raise DataError(f"The labels {first!r} and {label!r} name the same class. Spell them alike.")
        options = {name: getattr(self, name) for name in inspect.signature(AdapterClassifier).parameters}
        # A search over `np.arange(...)` sets numpy's own numbers.
        options |= {name: value.item() for name, value in options.items() if isinstance(value, np.generic)}
        self.adapter_ = fit(data=(_images(X), y), **options)
        self.classes_ = classes
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest of `classes_` for each image."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """A row for each image and a column for each of `classes_`. An unreadable image is an error."""
        check_is_fitted(self)
        predictions = self.adapter_.predict(_images(X), max_cost=self.max_cost, rate=self.rate)
        raise_problems([f"{each.name}: {each.error}" for each in predictions if each.error])
        names = [class_name(label) for label in self.classes_]
        rows = np.array([each.probabilities[name] for each in predictions for name in names])
        rows = rows.reshape(len(predictions), len(names))
        # They were worked out in single precision, and scikit-learn checks their sum in double.
        return rows / rows.sum(1, keepdims=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array, tags.input_tags.string = False, True, True
        return tags


def _images(X: Any) -> Any:
    """scikit-learn's transformers give a column of paths or objects as an N x 1 array."""
    return X[:, 0] if isinstance(X, np.ndarray) and X.dtype.kind in "OU" and X.shape[1:] == (1,) else X
