"""Images in, replies out: from the cache where possible, within the caps, and from the right model."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial as bind
from typing import Self

import torch
from torch import Tensor

from ..errors import UsageError
from ..provider import Provider
from .cache import ReplyCache
from .channel import Channel
from .drift import DRIFT_CHECKS, ModelChanged
from .form import FormCheck
from .guard import Guard
from .lookup import Lookup
from .meter import Account, Meter
from .pace import Pacer
from .reference import Reference
from .replies import Answers, ImagesRejected, Reader, Replies
from .request import Bill, Requester
from .sender import Sender

__all__ = ["DRIFT_CHECKS", "Answers", "ImagesRejected", "ModelChanged", "QueryLayer", "Reference", "Replies"]


class QueryLayer:
    """Asks `provider` about images, charging `meter`. Threads may share it. Use it in a `with` block.

    `rate` replaces the provider's. `fresh` ignores the replies stored so far. `scope` stands in for an
    empty identity; with neither, replies last only as long as the layer. `reference`, which a fit's layer
    gave, is what the provider and each of its replies are checked against. `patience` cuts short the wait
    for a service that is down: after that many seconds, and until it answers, calls raise `Outage`.
    """

    def __init__(
        self,
        provider: Provider,
        meter: Meter,
        *,
        rate: float | None = None,
        fresh: bool = False,
        scope: str | None = None,
        reference: Reference | None = None,
        patience: float = math.inf,
    ) -> None:
        self.provider, self.meter = provider, meter
        #: Images answered without being sent, repeats within a call included.
        self.cache_hits = 0
        #: Given the number of images just answered. Calls may come from other threads, but never overlap.
        self.on_progress: Callable[[int], object] | None = None
        info = provider.info
        self._progress_lock = threading.Lock()
        self._cut_short = False
        fitted = reference.form if reference and reference.form != Reference().form else None
        self._form = FormCheck(info, provider.secrets, fitted)
        self._reader = Reader(info, self._form)
        with ExitStack() as stack:
            self._cache = cache = ReplyCache(provider, scope=scope, fresh=fresh, fitted=reference)
            stack.callback(cache.store.close)
            pacer = None
            if (rate := info.rate if rate is None else rate) is not None:
                pacer = Pacer(info.host or cache.name, rate, info.max_batch)
                stack.callback(pacer.close)
            require_space = cache.store.require_space if info.remote or info.may_cost else lambda: None
            self._requester = Requester(provider, self._reader, pacer, require_space)
            sender = Sender(self._requester, patience)
            stack.callback(sender.close)
            self._open = stack.pop_all()
        sender.fresh_errands = fresh
        self._channel = Channel(info, self._reader, cache, sender, self._report)
        self._guard = Guard(info, cache, self._form, reference)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._cut_short |= error is not None
        self.close()

    def close(self) -> None:
        """A `fresh` layer that an error has cut short is continued by the next `fresh` one."""
        with self._open:
            if self._cache.fresh and not self._cut_short:
                self._cut_short = True
                self._cache.end_fresh_run()

    @property
    def version(self) -> str | None:
        """The model version in the replies so far, stored or new."""
        return self._cache.version

    @property
    def requests(self) -> int:
        """The calls made to the provider, including retries, checks and those that hold no image."""
        return self._requester.requests

    @property
    def reference(self) -> Reference:
        """What later layers are to be given: the replies to the cards, and the form of all replies so far."""
        measured = self._guard.reference or Reference()
        return measured.model_copy(update={"form": self._form.seen(), "version": self.version})

    def calibrate(self, examples: Tensor, *, keep: int = 0, adopt: bool = True) -> None:
        """Begin a fit: measure the provider for `reference`, if `keep` images of the cap leave room.

        `examples` are a few of its images, of different classes. Unless told not to `adopt` it, a model
        other than the one in the cache is no error, and retires the stored replies.
        """
        _check_images(examples)
        self._channel.sender.fresh_errands |= adopt
        self._cache.takes_any_version |= adopt
        with self._guard.watching():
            prober = self._channel.prober(Bill(self.meter, "learn"), examples, needed=keep)
            self._guard.calibrate(prober, examples, adopt=adopt)

    @property
    def unconfirmed(self) -> int:
        """The replies that have come since the model was last checked; 0 without cards to check it by."""
        return self._guard.unconfirmed

    def confirm(self, account: Account = "learn") -> None:
        """Make sure that the model has not changed while the `unconfirmed` replies came."""
        with self._guard.watching():
            self._guard.confirm(bind(self._channel.prober, Bill(self.meter, account)))

    def begin(self, images: int) -> None:
        """Say that a job of at least that many images comes next, which decides how the model is checked."""
        self._guard.begin(images)

    def cached(self, images: Tensor) -> Tensor:
        """A mask of the images that have a usable stored reply. It sends nothing."""
        _check_images(images)
        keys = self._cache.keys(images.cpu().numpy())
        stored = self._channel.stored(list(set(keys)))
        return torch.tensor([key in stored for key in keys], dtype=torch.bool)

    def recall(self, images: Tensor) -> Answers:
        """The stored replies that can be used without a check of the model. It sends nothing."""
        _check_images(images)
        keys = self._cache.keys(images.cpu().numpy())
        stored = {key: e.row for key, e in self._channel.stored(keys).items() if self._guard.trusts(e)}
        rows = {position: stored[key] for position, key in enumerate(keys) if key in stored}
        return self._channel.answers(rows, {}, images.device)

    def uncached(self, images: Tensor) -> int:
        """The images that `ask` would send, apart from retries and checks of the model."""
        _check_images(images)
        keys = list(set(self._cache.keys(images.cpu().numpy())))
        return len(keys) - len(self._channel.stored(keys))

    def ask(
        self, images: Tensor, *, account: Account = "learn", keep: int = 0, recurring: bool = True
    ) -> Replies:
        """Replies to uint8 N x H x W x 3 `images`: a float32 tensor on their device, or one mapping each.

        `keep` images of the cap stay unspent, or `CapReached` is raised. Images that are not `recurring`
        bypass the cache if the provider is local and free. `ImagesRejected` holds partial results.
        """
        answers = self.answer(images, account=account, keep=keep, recurring=recurring)
        self.settle()
        if answers.refused:
            raise ImagesRejected(answers.refused, answers.replies)
        return answers.replies

    def answer(
        self,
        images: Tensor,
        *,
        account: Account = "learn",
        keep: int = 0,
        recurring: bool = True,
        partial: bool = False,
    ) -> Answers:
        """`ask` for a caller that goes on without refused images.

        If `partial`, it sends what the cap allows, and leaves the other images neither answered nor refused.
        It does not wait for an accelerator, so scores that bypass the cache are unchecked until `settle`.
        """
        _check_images(images)
        if not len(images):
            return Answers(self._reader.join([], images.device), [], {})
        bill = Bill(self.meter, account, keep)
        try:
            with self._guard.watching():
                if self._channel.free and not recurring:
                    return self._channel.ask_directly(images, bill)
                return Lookup(self._channel, self._guard, images, bill, partial=partial).run()
        except BaseException:
            self._cut_short = True
            raise

    def settle(self) -> None:
        """Wait for the scores that `answer` left on an accelerator, and raise if any is impossible."""
        self._reader.settle()

    def _report(self, answered: int, sent: int) -> None:
        with self._progress_lock:
            self.cache_hits += answered - sent
            if answered and self.on_progress:
                self.on_progress(answered)


def _check_images(images: Tensor) -> None:
    if not isinstance(images, Tensor) or images.dtype != torch.uint8 or images.shape[3:] != (3,):
        raise UsageError("Images must be a uint8 tensor of shape N x H x W x 3.")
