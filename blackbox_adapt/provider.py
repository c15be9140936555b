"""The plugin interface. It imports without torch, so that listing providers is instant."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, SupportsIndex, TypeAlias

from pydantic import BaseModel, ConfigDict

from .errors import ProviderError, TransientError, UsageError

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import Tensor

__all__ = [
    "Errand",
    "Options",
    "Provider",
    "ProviderError",
    "ProviderInfo",
    "ProviderSpec",
    "Reply",
    "TransientError",
    "from_function",
]

#: `logits` also covers log probabilities; `confidences` are independent values from 0 to 1.
ScoreKind: TypeAlias = Literal["logits", "probabilities", "confidences"]
#: A score for every label in order, scores by label, bare labels (best first), or this image's failure.
ImageReply: TypeAlias = Sequence[float] | Mapping[str, float] | str | Sequence[str] | ProviderError
RawScores: TypeAlias = "Tensor | ndarray | Sequence[ImageReply]"


@dataclass(frozen=True)
class Reply:
    """Scores together with what the service reported beside them."""

    scores: RawScores
    version: str | None = None
    #: US dollars that this request was billed. It is counted in place of `info.price` for each image.
    cost: float | None = None


@dataclass(frozen=True)
class Errand:
    """One request that holds no image and must precede the first, such as one that embeds texts."""

    #: Makes the request, without retrying. It returns the US dollars billed, if the reply says.
    run: Callable[[], float | None]
    #: The most that it can cost in US dollars; None is unknown.
    cost: float | None = 0.0


@dataclass(frozen=True, kw_only=True)
class ProviderInfo:
    """What the query layer and the planner need to know about a provider."""

    #: Everything that changes an answer, as JSON and without secrets. It keys the cache.
    #: Empty means that nothing is known, so replies are never shared with another run.
    identity: Mapping[str, Any]
    kind: ScoreKind = "probabilities"
    #: The labels in the order of an array reply; None for an open vocabulary or unnamed columns.
    labels: Sequence[str] | None = None
    #: The side of the square images that it is sent unless the user chooses, and the sides it accepts.
    image_size: int = 224
    min_size: int = 1
    max_size: int | None = None
    #: Where `predict` wants its tensor.
    device: str = "cpu"
    #: Images in one call, their encoded bytes in one call, and calls at once.
    max_batch: int = 1
    max_request_bytes: int | None = None
    max_concurrency: int = 1
    #: Images a second; None is no limit.
    rate: float | None = None
    #: US dollars an image, or an estimate if replies give their cost. None is unknown, which is not free.
    price: float | None = None
    #: The host that images go to; None if they stay in this process.
    host: str | None = None

    @property
    def remote(self) -> bool:
        return self.host is not None

    @property
    def may_cost(self) -> bool:
        """Whether sending needs the user's consent: it has a price, or is remote with an unknown one."""
        return self.remote if self.price is None else self.price > 0


class Options(BaseModel):
    """The base of a provider's typed `-o KEY=VALUE` options. Mark secrets as `pydantic.SecretStr`."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, protected_namespaces=(), allow_inf_nan=False
    )


@dataclass(frozen=True)
class ProviderSpec:
    """How `load_provider` made a provider: its name and the options given, less the secret ones."""

    name: str
    options: Mapping[str, Any] = field(default_factory=dict)
    #: The names of untyped options, whose values may be secret and so must be given again.
    withheld: tuple[str, ...] = ()


class Provider(ABC):
    """An image model that can only be called.

    `load_provider` calls the class with one argument, a validated instance of its `Options`.
    """

    Options: ClassVar[type[Options]] = Options
    info: ProviderInfo
    #: Set by `load_provider`.
    spec: ProviderSpec | None = None
    #: Values that the query layer blanks out of every error. `load_provider` adds the secret options.
    secrets: Sequence[str] = ()
    #: Set by `load_provider`. A pickle holds this instead of the provider's sockets, locks and weights.
    remake: Callable[[ProviderInfo], Provider] | None = None

    @abstractmethod
    def predict(self, images: Tensor) -> RawScores | Reply:
        """Score a uint8 N x H x W x 3 batch in one request, without retrying.

        It is called from up to `info.max_concurrency` threads. A label that a reply leaves out is
        taken as unknown and low. `UsageError` says that no image can succeed, and ends the run.
        """

    def errands(self, *, fresh: bool = False) -> Sequence[Errand]:
        """What is still to do before the first image. Listing it sends nothing.

        The caller counts and runs each in turn, and asks again until none is left. `fresh`, which it
        passes the first time only, says that the model may have changed since anything was stored.
        """
        return ()

    def expect(self, images: int) -> None:  # noqa: B027
        """Told that up to `images` are about to come, in case it can prepare for a long run."""

    @property
    def scores_text(self) -> bool:
        """Whether it scores any text that `with_texts` gives it."""
        return type(self).with_texts is not Provider.with_texts

    #: The most texts worth binding at once. What the classes leave over is filled with probe texts.
    max_texts: int = 0

    def with_texts(self, texts: Sequence[str]) -> Provider:
        """A copy whose labels are `texts`, and whose identity includes them."""
        raise UsageError("This provider has fixed labels and cannot score texts.")

    def check_classes(self, texts: Mapping[str, str]) -> None:  # noqa: B027
        """Told each class's bound text before a fit. Raises `UsageError` if it reads two of them alike."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        return (self.remake, (self.info,)) if self.remake else super().__reduce_ex__(protocol)

    def __copy__(self) -> Self:
        """Within one process, a copy shares the original's connections and model."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.__copy__()


class _FunctionProvider(Provider):
    def __init__(self, function: Callable[[Tensor], RawScores | Reply], info: ProviderInfo) -> None:
        self._function = function
        self.info = info

    def predict(self, images: Tensor) -> RawScores | Reply:
        return self._function(images)


def from_function(
    function: Callable[[Tensor], RawScores | Reply],
    *,
    name: str | None = None,
    max_batch: int = 64,
    **info: Any,
) -> Provider:
    """Wrap a function from a uint8 N x H x W x 3 tensor to scores; `info` takes `ProviderInfo`'s fields.

    `name` promises that the same image always gets the same answer, which lets runs share replies.
    Change it when the model changes.
    """
    info.setdefault("identity", {"function": name} if name else {})
    return _FunctionProvider(function, ProviderInfo(max_batch=max_batch, **info))
