"""A conformance check for providers. It calls them directly: no cache, no retries."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import permutations
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from .core.registry import bind_texts, describe_exception
from .core.secrets import redact
from .core.wording import printable
from .errors import BbadaptError, ProviderError
from .provider import Provider, ProviderInfo, Reply, ScoreKind
from .query.replies import Reader, Row
from .query.sender import png_bound

__all__ = ["Check", "CheckFailed", "check_provider", "images_needed", "run_checks"]

#: In log units. Half precision and int8 move a logit by 0.15, and so a log probability by twice that.
TOLERANCE = 0.35
_TEXTS = ["a red picture", "a green picture", "a blue picture", "a yellow picture"]
_COLOURS = [(220, 30, 30), (30, 200, 40), (30, 50, 220), (240, 230, 60)]
_DISTINCT = len(_COLOURS)


class CheckFailed(BbadaptError, AssertionError):
    """A provider breaks the interface's contract."""


@dataclass(frozen=True)
class Check:
    name: str
    #: None if it passed.
    problem: str | None = None


def check_provider(provider: Provider, *, tolerance: float = TOLERANCE) -> None:
    """Raise `CheckFailed` with every problem found. It sends up to `images_needed(provider.info)` images."""
    checks = run_checks(provider, tolerance=tolerance)
    if problems := [f"{check.name}: {check.problem}" for check in checks if check.problem]:
        raise CheckFailed("\n".join(problems))


def images_needed(info: ProviderInfo) -> int:
    batches = _DISTINCT + _full_batch(info) if _full_batch(info) > 1 else 0
    return (
        2 * _DISTINCT + batches + len(_extreme_sizes(info)) + (_DISTINCT if info.max_concurrency > 1 else 0)
    )


def errands_cost(provider: Provider) -> float:
    """The most US dollars that the checks spend on requests that hold no image."""
    bound = bind_texts(provider, _TEXTS) if provider.scores_text else provider
    return sum(errand.cost or 0 for errand in bound.errands(fresh=True))


def run_checks(provider: Provider, *, tolerance: float = TOLERANCE) -> Iterator[Check]:
    """The checks that apply, as they finish. One that the rest depend on ends the run if it fails."""
    run = _Run(provider, tolerance)
    # The third field tells whether the later checks need this one.
    steps = [("description", run.description, True), ("shapes", run.shapes, True)]
    steps += [("sensitivity", run.sensitivity, False), ("repeatability", run.repeatability, True)]
    if provider.info.max_batch > 1:
        steps += [("order", run.order, True), ("batch independence", run.independence, False)]
    steps += [("limits", run.limits, False)]
    if provider.info.max_concurrency > 1:
        steps += [("thread safety", run.threads, False)]
    for name, step, needed in steps:
        try:
            step()
        except Exception as error:
            problem = str(error) if isinstance(error, BbadaptError) else describe_exception(error)
            yield Check(name, printable(redact(problem, provider.secrets)))
            if needed:
                return
        else:
            yield Check(name)


def _full_batch(info: ProviderInfo) -> int:
    """The largest batch that the query layer would send, within reason."""
    room = (info.max_request_bytes or math.inf) / png_bound(info.image_size, info.image_size)
    return max(1, int(min(info.max_batch, room, 16 if info.may_cost else 64)))


def _extreme_sizes(info: ProviderInfo) -> list[int]:
    declared = {info.min_size, info.max_size or 1} - {1, info.image_size}
    return sorted(size for size in declared if size <= 2048)


def _images(size: int) -> Tensor:
    """Stripes of different colours and widths, so that almost any model tells them apart."""
    ramp = torch.linspace(0, math.pi, size)
    waves = [torch.cos((3 * i + 1) * (ramp[:, None] + (i - 1) * ramp)) for i in range(_DISTINCT)]
    shades = 0.75 + 0.25 * torch.stack(waves)
    return (shades[..., None] * torch.tensor(_COLOURS)[:, None, None]).to(torch.uint8)


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise CheckFailed(problem)


def _gap(one: Row, other: Row, kind: ScoreKind) -> float:
    """The largest difference between two replies to one image, in log units."""
    if isinstance(one, dict) and isinstance(other, dict):
        if not one.keys() & other.keys():
            return math.inf if one or other else 0
        # A label that only one reply lists is, in the other, at most at the cut-off.
        both = {**one, **other}
        one, other = (
            np.array([row.get(label, min(score, *row.values())) for label, score in both.items()])
            for row in (one, other)
        )
    pair = np.array([one, other])
    # The offset keeps the rounding of tiny probabilities from counting as a change.
    return float(np.ptp(pair if kind == "logits" else np.log(pair + 0.03), axis=0).max())


class _Run:
    def __init__(self, provider: Provider, tolerance: float) -> None:
        self.provider, self.tolerance = provider, tolerance

    def description(self) -> None:
        if self.provider.scores_text:
            unbound = self.provider.info
            self.provider = bind_texts(self.provider, _TEXTS)
            _require(list(self.provider.info.labels or ()) == _TEXTS, "with_texts must set info.labels.")
            changed = self.provider.info.identity != unbound.identity
            _require(
                changed or not unbound.identity, "with_texts must return a copy whose identity has the texts."
            )
        self.info = info = self.provider.info
        identity = json.dumps(dict(info.identity), allow_nan=False, ensure_ascii=False)
        _require(redact(identity, self.provider.secrets) == identity, "info.identity holds a secret.")
        _require(info.kind in get_args(ScoreKind), f"info.kind must be one of {get_args(ScoreKind)}.")
        _require(
            min(info.max_batch, info.max_concurrency) >= 1,
            "max_batch and max_concurrency must be at least 1.",
        )
        sizes_fit = 1 <= info.min_size <= info.image_size <= (info.max_size or math.inf)
        _require(sizes_fit, "info.image_size must lie between min_size and max_size.")
        _require(info.rate is None or info.rate > 0, "info.rate must be positive or None.")
        _require(info.price is None or info.price >= 0, "info.price must be at least 0, or None.")
        self.reader, self.images = Reader(info), _images(info.image_size)

    def shapes(self) -> None:
        fresh = True
        while errands := self.provider.errands(fresh=fresh):
            fresh = False
            for errand in errands:
                self._pace(1)
                errand.run()
        self.alone = [self._ask(image[None])[0] for image in self.images]
        if self.provider.scores_text:
            labels = {label for row in self.alone if isinstance(row, dict) for label in row}
            _require(labels <= set(_TEXTS), "The labels in a reply must be the texts given to with_texts.")

    def sensitivity(self) -> None:
        # Bare labels and empty replies can rightly be the same for four abstract pictures.
        if not all(isinstance(row, dict) and set(row.values()) <= {1.0} for row in self.alone):
            gap = self._largest_gap(self.alone[1:], [0] * (_DISTINCT - 1))
            _require(gap > 0, "Different images get the same scores.")

    def repeatability(self) -> None:
        again = [self._ask(image[None])[0] for image in self.images]
        self._compare(again, "An image sent again gets other scores")

    def order(self) -> None:
        size = _full_batch(self.info)
        self.batched = (
            [row for batch in self.images.split(size) for row in self._ask(batch)] if size > 1 else []
        )
        if self.batched:
            best = min(self._largest_gap(self.batched, order) for order in permutations(range(_DISTINCT)))
            as_sent = self._largest_gap(self.batched, range(_DISTINCT))
            # Noise alone does not make another order fit ten times better.
            _require(as_sent <= 10 * best + 1e-4, "Replies are not in the order of the images.")

    def independence(self) -> None:
        self._compare(self.batched, "An image's scores depend on the rest of its batch")

    def limits(self) -> None:
        trials = {f"an image of {size} pixels": _images(size)[:1] for size in _extreme_sizes(self.info)}
        if (count := _full_batch(self.info)) > 1:
            trials[f"a batch of {count}"] = self.images[torch.arange(count) % _DISTINCT]
        for what, images in trials.items():
            try:
                rows = self._ask(images)
            except Exception as error:
                raise CheckFailed(f"info allows {what}, but it fails: {error}") from None
            if len(rows) > 1:
                self._compare(rows, f"In {what}, images get other scores than alone")

    def threads(self) -> None:
        self._pace(_DISTINCT)
        with ThreadPoolExecutor(min(_DISTINCT, self.info.max_concurrency)) as pool:
            rows = [batch[0] for batch in pool.map(self._predict, self.images.split(1))]
        self._compare(rows, "Calls from several threads get other scores than calls in turn")

    def _compare(self, rows: Sequence[Row], problem: str) -> None:
        gap = self._largest_gap(rows, [i % _DISTINCT for i in range(len(rows))])
        _require(
            gap <= self.tolerance, f"{problem} (logits differ by {gap:.2g}, and {self.tolerance} is allowed)."
        )

    def _largest_gap(self, rows: Sequence[Row], images: Sequence[int]) -> float:
        gaps = (_gap(row, self.alone[i], self.info.kind) for row, i in zip(rows, images, strict=True))
        return max(gaps, default=0)

    def _pace(self, images: int) -> None:
        time.sleep(images / self.info.rate if self.info.rate else 0)

    def _ask(self, images: Tensor) -> list[Row]:
        self._pace(len(images))
        return self._predict(images)

    def _predict(self, images: Tensor) -> list[Row]:
        given = images.to(self.info.device, copy=True)
        with torch.no_grad():
            raw = self.provider.predict(given)
        _require(torch.equal(given.cpu(), images), "predict changed the images that it was given.")
        rows = []
        for row in self.reader.rows(
            self.reader.read(raw.scores if isinstance(raw, Reply) else raw, len(images))
        ):
            if isinstance(row, ProviderError):
                raise row
            rows.append(row)
        return rows
