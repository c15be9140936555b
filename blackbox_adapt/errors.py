"""Errors that a user can act on. The command line prints their message and no traceback."""


class BbadaptError(Exception):
    """The base of every expected failure. The message names the cause and the fix."""


class UsageError(BbadaptError, ValueError):
    """A wrong name, option or combination of settings."""


class DataError(BbadaptError, ValueError):
    """Images or labels that cannot be used."""


class AdapterError(BbadaptError):
    """A saved adapter or run that is damaged, too new, or made for something else."""


class DamagedAdapter(AdapterError):
    """An adapter's files do not fit together. Its fit can write them again."""


class ProviderError(BbadaptError):
    """A permanent failure: raised for a whole request, or returned in place of one image's reply."""

    def __init__(self, message: str = "", *, status: int | None = None) -> None:
        super().__init__(message)
        #: The HTTP status, if there was one.
        self.status = status


class UnreadableReply(ProviderError):
    """The service claimed success, and what it sent is not scores. The image is sent again."""


class TransientError(ProviderError):
    """A failure that a later attempt may not meet. `retry_after` is the service's wish, in seconds.

    `status=429` says that the request was throttled: it costs nothing, and the rate is lowered.
    """

    def __init__(self, message: str, retry_after: float | None = None, *, status: int | None = None) -> None:
        super().__init__(message, status=status)
        self.retry_after = retry_after


class Unreachable(TransientError):
    """No connection could be made, so the request never left and costs nothing."""


class Outage(ProviderError):
    """The service cannot be reached or has stopped answering. The same job can go on when it is back."""


class CapReached(BbadaptError):
    """Sending more would pass the budget or the maximum cost."""
