"""`http`: any endpoint that takes an image and answers in JSON."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import Field

from blackbox_adapt.provider import Provider, Reply

from .endpoint import Endpoint, EndpointOptions, read_json
from .formats import TEXTS, FormatOptions, read_reply, write_request
from .texts import bound_copy, bound_texts
from .urls import Url

if TYPE_CHECKING:
    from torch import Tensor


class HttpOptions(EndpointOptions, FormatOptions):
    url: Url = Field(description="Where to POST images.")
    max_texts: int = Field(
        64, ge=0, description=f'How many texts replace "{TEXTS}" in `body`, counting those of the classes.'
    )


class HttpEndpoint(Provider):
    """Any HTTP endpoint that takes an image and answers in JSON."""

    Options = HttpOptions

    def __init__(self, options: HttpOptions) -> None:
        self._options = options
        self._endpoint = Endpoint(options.url, options, options.key())
        self.secrets = self._endpoint.secrets
        self.max_texts = options.max_texts if options.takes_texts else 0
        self.info = options.format_info({"provider": "http", **self._endpoint.identity}, self._endpoint.host)

    @property
    def scores_text(self) -> bool:
        return self._options.takes_texts

    def with_texts(self, texts: Sequence[str]) -> Provider:
        return bound_copy(self, texts) if self.scores_text else super().with_texts(texts)

    def predict(self, images: Tensor) -> Reply:
        texts = bound_texts(self) if self.scores_text else ()
        response = self._endpoint.post(*write_request(self._options, images, texts))
        reply = read_json(response.content, self.info.host, self.secrets)
        return read_reply(self._options, reply, self.secrets)
