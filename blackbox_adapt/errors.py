"""Errors that a user can act on. The command line prints their message and no traceback."""


class BbadaptError(Exception):
    """The base of every expected failure. The message names the cause and the fix."""


class UsageError(BbadaptError, ValueError):
    """A wrong name, option or combination of settings."""


class DataError(BbadaptError, ValueError):
    """Images or labels that cannot be used."""


class AdapterError(BbadaptError):
    """A saved adapter or run that is damaged, too new, or made for something else."""


class ProviderError(BbadaptError):
    """A permanent failure: raised for a whole request, or returned in place of one image's reply."""


class TransientError(ProviderError):
    """A failure that a later attempt may not meet. `retry_after` is the service's wish, in seconds."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class CapReached(BbadaptError):
    """Sending more would pass the budget or the maximum cost."""
