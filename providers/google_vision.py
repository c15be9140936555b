"""`google-vision`: label detection through the SDK's REST transport."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from blackbox_adapt.errors import ProviderError, TransientError, UnreadableReply, UsageError
from blackbox_adapt.provider import ImageReply, Provider, ProviderInfo

from .encoding import by_label, check_size, png
from .google_login import is_google, login_errors
from .remote import KeyOptions, concurrency_field, missing_extra
from .urls import PlainUrl, host_of

if TYPE_CHECKING:
    from torch import Tensor

# DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED, INTERNAL and UNAVAILABLE, with their HTTP statuses.
_TRANSIENT_CODES = {4: 504, 8: 429, 13: 500, 14: 503}


class GoogleOptions(KeyOptions):
    concurrency: int = concurrency_field(16)
    endpoint_url: PlainUrl = Field("https://vision.googleapis.com", description="The API's address.")
    model: Literal["builtin/stable", "builtin/latest"] = Field(
        "builtin/stable", description="The model to call. Google updates both without notice."
    )
    max_results: int = Field(1000, ge=1, description="Labels to ask for; the service may give fewer.")


class GoogleVision(Provider):
    """Google Cloud Vision label detection."""

    Options = GoogleOptions

    @staticmethod
    def unavailable() -> str | None:
        return missing_extra("google.cloud.vision", "google-cloud-vision", "google")

    def __init__(self, options: GoogleOptions) -> None:
        if problem := self.unavailable():
            raise UsageError(problem)
        self._options = options
        self._key = options.key()
        self.secrets = [self._key] if self._key else []
        self._feature = {
            "type_": "LABEL_DETECTION",
            "model": options.model,
            "max_results": options.max_results,
        }
        self._lock = threading.Lock()
        self._client: Any = None
        host = host_of(options.endpoint_url)
        self.info = ProviderInfo(
            identity={"provider": "google-vision", "host": host, **self._feature},
            kind="confidences",
            image_size=640,  # Google recommends 640 x 480 or more for labels.
            max_size=8660,  # 75 megapixels.
            max_batch=16,
            max_request_bytes=7_000_000,  # A request may be 10 MB, and base64 adds a third.
            max_concurrency=options.concurrency,
            rate=30,
            price=0.0015,
            host=host,
        )

    def predict(self, images: Tensor) -> list[ImageReply]:
        from google.protobuf.json_format import ParseError

        files = [png(image) for image in images]
        check_size(sum(map(len, files)), self.info.max_request_bytes)
        items = [{"image": {"content": file}, "features": [self._feature]} for file in files]
        try:
            with login_errors("-o api_key_env=VARIABLE"):
                # Without `retry=None` the SDK resends for ten minutes.
                reply = self._connect().batch_annotate_images(
                    requests=items, retry=None, timeout=self._options.timeout
                )
        except (ParseError, UnicodeDecodeError):
            raise UnreadableReply(
                f"{self.info.host} answered without labels, perhaps with an HTML page."
            ) from None
        return [_read(item) for item in reply.responses]

    def _connect(self) -> Any:
        """The client, made on first use because finding default credentials can reach the network."""
        from google.auth import api_key, credentials
        from google.cloud import vision

        from .transport import guard

        url = self._options.endpoint_url
        with self._lock:
            if self._client is None:
                chosen: credentials.Credentials | None = None
                if self._key:
                    chosen = api_key.Credentials(self._key)
                elif not is_google(url):
                    chosen = credentials.AnonymousCredentials()
                client: Any = vision.ImageAnnotatorClient(
                    credentials=chosen, transport="rest", client_options={"api_endpoint": url}
                )
                # The SDK has no public way to its session, which follows redirects and resends on a 401.
                guard(client.transport._session, url, self._options, self.secrets)
                self._client = client
            return self._client


def _read(item: Any) -> ImageReply:
    if code := item.error.code:
        message = f"Google Vision could not score the image (code {code}): {item.error.message}"
        status = _TRANSIENT_CODES.get(code)
        return TransientError(message, status=status) if status else ProviderError(message)
    return by_label((label.description, label.score) for label in item.label_annotations)
