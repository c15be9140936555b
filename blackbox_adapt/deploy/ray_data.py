"""A Predictor on Ray Data.

Workers decode, encode and prompt. A provider that is remote, paid or paced is called only by the Predictor
of the process that began the job. So its cap, rate limit, cache and keys exist once, no file is shared, and
a lost worker has paid for nothing. A provider that is a free local model runs on the workers too.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from ..adapter import Adapter, Prediction, Predictor
from ..adapter.prepared import Prepared
from ..adapter.preparer import Preparer
from ..data import Item
from .ray_map import map_batches
from .ray_session import ray_session

#: About what a result holds for each image besides its numbers.
_ROW_BYTES = 1000


def stream_on_ray(
    predictor: Predictor,
    make_own: Callable[[], Predictor] | None,
    items: Sequence[Item],
    address: str,
    abstain_below: float,
    tally: Counter[str],
) -> Generator[Prediction, None, None]:
    """What `predictor` would give, in the same order.

    With `make_own`, each worker makes a whole Predictor, and what they send is added to `tally`.
    """
    # The batches are a local run's, since an encoder's rounding can depend on an image's neighbours.
    size = predictor.preparer.batch_size
    batches = [items[start : start + size] for start in range(0, len(items), size)]
    adapter = without_provider(predictor.adapter)
    image_bytes = 3 * adapter.manifest.size**2 + 4 * adapter.encoder.width + 16 * len(adapter.classes)
    run: Callable[[Any], Generator[Any, None, None]]
    run = partial(map_batches, batches=batches, result_bytes=size * (image_bytes + _ROW_BYTES))
    with ray_session(address):
        if make_own is None:
            with closing(run(partial(_prepare, Preparer(adapter, predictor.preparer.info)))) as prepared:
                yield from predictor.finish(prepared, abstain_below=abstain_below, early=True)
            return
        with closing(run(_Predicting(make_own, abstain_below))) as results:
            for predictions, counts in results:
                tally.update(counts)
                yield from predictions


def without_provider(adapter: Adapter) -> Adapter:
    """So that no key is sent to a worker."""
    return replace(adapter, _provider=None)


def _prepare(preparer: Preparer, items: list[Item]) -> Prepared:
    (prepared,) = preparer.stream(items)
    return prepared


class _Predicting:
    def __init__(self, make: Callable[[], Predictor], abstain_below: float) -> None:
        self._make, self._abstain_below = make, abstain_below
        self._predictor: Predictor | None = None

    def __call__(self, items: list[Item]) -> tuple[list[Prediction], Counter[str]]:
        predictor = self._predictor = self._predictor or self._make()
        before = counts_of(predictor)
        return predictor.predict(items, abstain_below=self._abstain_below), counts_of(predictor) - before


def counts_of(predictor: Predictor) -> Counter[str]:
    return Counter(images_sent=predictor.images_sent, calls=predictor.calls, cache_hits=predictor.cache_hits)
