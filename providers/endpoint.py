"""One URL with its credentials: what `http`, `kserve` and `openai` post to."""

from __future__ import annotations

import json
from base64 import b64encode
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

from pydantic import Field, StringConstraints

from blackbox_adapt.core.complaints import passing_status, says_not_now
from blackbox_adapt.errors import ProviderError, TransientError, UnreadableReply

from . import urls
from .remote import FromJson, KeyOptions, Variable, fill_placeholders, from_environment

if TYPE_CHECKING:
    from requests import Response

HeaderName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]+$")]


class EndpointOptions(KeyOptions):
    api_key_header: HeaderName = Field("Authorization", description="The header that carries the key.")
    api_key_scheme: Annotated[str, StringConstraints(pattern=r"^[A-Za-z-]*$")] = Field(
        "Bearer", description="The word before the key in an Authorization header."
    )
    headers_env: Annotated[dict[HeaderName, Variable], FromJson] | None = Field(
        None, description="More headers: a JSON object from header to environment variable."
    )


class Endpoint:
    def __init__(self, url: str, options: EndpointOptions, key: str | None) -> None:
        from .transport import new_session

        headers = {name: from_environment(variable) for name, variable in (options.headers_env or {}).items()}
        self.host = urls.host_of(url)
        self.secrets = [*urls.secrets_in(url), *headers.values(), *options.secrets()]
        self.identity = {"url": urls.url_identity(url), **options.placeholder_identity()}
        if headers:
            # Unlike the key, which may be rotated freely, another header may choose the model.
            self.identity["headers"] = urls.digest(json.dumps(headers, sort_keys=True))
        url = fill_placeholders(url, partial(quote, safe=""))
        if login := urls.login(url):
            self.secrets.append(basic := b64encode(":".join(login).encode()).decode())
            headers["Authorization"] = f"Basic {basic}"
        if key:
            self.secrets.append(key)
            scheme = options.api_key_scheme if options.api_key_header.lower() == "authorization" else ""
            headers[options.api_key_header] = f"{scheme} {key}".strip()
        self._url = urls.without_user(url)
        self._session = new_session(self._url, options, self.secrets)
        self._session.headers.update(headers)

    def post(self, body: bytes, content_type: str, headers: dict[str, str] | None = None) -> Response:
        return self._session.post(self._url, body, headers={"Content-Type": content_type, **(headers or {})})

    def get(self, url: str) -> Response:
        """Another route of the same server, with the same credentials."""
        return self._session.get(urls.without_user(fill_placeholders(url, partial(quote, safe=""))))


def read_json(body: bytes, host: str | None, secrets: Sequence[str]) -> Any:
    from .transport import excerpt

    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        shown = excerpt(body, secrets)
        message = f"{host} answered with {shown} instead of JSON."
        if says_not_now(shown):
            raise TransientError(message) from None
        raise UnreadableReply(f"{message} Check the URL, and any proxy or login page in between.") from None


def unexpected(reply: Any, wanted: str, secrets: Sequence[str]) -> ProviderError:
    """The error for JSON that lacks what a provider came for."""
    shown = _shown(reply, secrets)
    problem = TransientError if says_not_now(shown) else UnreadableReply
    return problem(f"Expected {wanted}, but the reply was: {shown}")


def reported_error(error: Any, secrets: Sequence[str]) -> ProviderError:
    """The failure of one image, from the JSON in which a service describes it."""
    shown = _shown(error, secrets)
    message = f"The service could not score the image: {shown}"
    return (
        TransientError(message, status=status)
        if (status := passing_status(shown))
        else ProviderError(message)
    )


def _shown(value: Any, secrets: Sequence[str]) -> str:
    from .transport import excerpt

    return excerpt(json.dumps(value, ensure_ascii=False).encode(errors="replace"), secrets)
