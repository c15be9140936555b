"""Google's credentials: where they may go, their renewal, and their failures."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from blackbox_adapt.errors import ProviderError, TransientError, UsageError

from .urls import host_of

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


def is_google(url: str) -> bool:
    """The default credentials open the whole account, so they go nowhere else."""
    return url.startswith("https://") and host_of(url).endswith(".googleapis.com")


@contextmanager
def login_errors(alternative: str) -> Iterator[None]:
    from google.auth import exceptions

    try:
        yield
    except exceptions.GoogleAuthError as error:
        if error.retryable or isinstance(error, exceptions.TransportError):
            raise TransientError(f"Google credentials could not be renewed: {error}") from None
        raise UsageError(
            f"Google credentials are missing or invalid ({error}). "
            f"Run `gcloud auth application-default login`, or pass {alternative}."
        ) from None


class GoogleLogin:
    """Credentials are found on first use, because that can reach the network."""

    def __init__(self, key_file: str | None, timeout: float) -> None:
        self._credentials: Any = _service_account(key_file) if key_file else None
        self._timeout = timeout
        self._lock = threading.Lock()
        self._refused: set[str] = set()
        self._accepted: set[str] = set()
        #: Every access token so far, to be blanked out of errors.
        self.tokens: list[str] = []

    @contextmanager
    def headers(self) -> Iterator[dict[str, str]]:
        """For one request. If a token that used to work is refused, the next attempt gets a new one."""
        headers: dict[str, str] = {}
        with self._lock, login_errors("-o key_file=PATH"):
            token = self._token()
            self._credentials.apply(headers)
        try:
            yield headers
        except ProviderError as error:
            if error.status == 401 and token in self._accepted:
                self._refused.add(token)
                raise TransientError(str(error)) from None
            raise
        self._accepted.add(token)

    def _token(self) -> str:
        import google.auth
        from google.auth.transport.requests import Request

        if self._credentials is None:
            self._credentials, _ = google.auth.default(scopes=_SCOPES)
        if not self._credentials.valid or self._credentials.token in self._refused:
            self._credentials.refresh(partial(Request(), timeout=self._timeout))
            self.tokens.append(self._credentials.token)
        return self._credentials.token


def _service_account(key_file: str) -> Any:
    from google.oauth2.service_account import Credentials

    try:
        return Credentials.from_service_account_file(str(Path(key_file).expanduser()), scopes=_SCOPES)
    except (OSError, ValueError, TypeError, AttributeError) as error:
        # Neither the option nor the error is quoted: the key itself may have been pasted in.
        cause = getattr(error, "strerror", None) or "it has another form"
        raise UsageError(f"key_file must be the path of a service account's JSON key ({cause}).") from None
