"""What a failed request says about its images and about the service."""

from __future__ import annotations

import socket
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import torch

from ..core.registry import describe_exception
from ..core.secrets import redact
from ..core.wording import printable
from ..errors import BbadaptError, ProviderError, TransientError, Unreachable, UnreadableReply
from .form import Misfit

#: A redirect, and statuses that are about the credentials, the credit or the address.
_HOPELESS = {*range(300, 400), 401, 402, 404, 405, 407}


class Kind(Enum):
    #: No image can succeed.
    FATAL = auto()
    #: The provider says that this image cannot be scored.
    REFUSED = auto()
    #: The request failed for good, because of one of its images or of the service.
    FAILED = auto()
    MEMORY = auto()
    #: The rest are worth another attempt. The last two are not billed.
    GARBLED = auto()
    TRANSIENT = auto()
    THROTTLED = auto()
    UNREACHABLE = auto()


@dataclass(frozen=True)
class Failure:
    """It holds no exception, since that would hold secrets and the tensors of its frames."""

    kind: Kind
    message: str
    retry_after: float | None = None
    #: What to raise if it ends the run.
    error: type[BbadaptError] = ProviderError

    @classmethod
    def of(cls, error: Exception, secrets: Sequence[str], *, in_place: bool = False) -> Failure:
        """`in_place` says that `error` was returned for one image, and not raised for the request."""
        if isinstance(error, torch.OutOfMemoryError):
            return cls(Kind.MEMORY, "The provider runs out of memory on one image. Use a smaller model.")
        if not isinstance(error, BbadaptError):
            message = f"The provider failed ({describe_exception(error)})."
            return cls(Kind.FAILED, printable(redact(message, secrets)))
        message = printable(redact(str(error), secrets))
        if isinstance(error, TransientError):
            return cls(_transient_kind(error), message, error.retry_after)
        if isinstance(error, Misfit):
            return cls(Kind.GARBLED, message, error=Misfit)
        if isinstance(error, UnreadableReply):
            return cls(Kind.GARBLED, message)
        if not isinstance(error, ProviderError):
            # A subclass of a plugin's may take other arguments.
            known = next(kind for kind in type(error).__mro__ if kind.__module__ == BbadaptError.__module__)
            return cls(Kind.FATAL, message, error=known)
        if in_place:
            return cls(Kind.REFUSED, message)
        return cls(Kind.FATAL if error.status in _HOPELESS else Kind.FAILED, message)

    @property
    def may_pass(self) -> bool:
        return self.kind in (Kind.GARBLED, Kind.TRANSIENT, Kind.THROTTLED, Kind.UNREACHABLE)

    @property
    def turned_away(self) -> bool:
        """Whether the service never looked at the images."""
        return self.kind in (Kind.THROTTLED, Kind.UNREACHABLE)

    @property
    def reason(self) -> str:
        return self.message.rstrip(".")


def _transient_kind(error: TransientError) -> Kind:
    if error.status == 429:
        return Kind.THROTTLED
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, Unreachable | ConnectionRefusedError | socket.gaierror):
            return Kind.UNREACHABLE
        cause = cause.__cause__ or cause.__context__
    return Kind.TRANSIENT
