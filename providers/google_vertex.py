"""`google-vertex`: Google's multimodal embeddings on Vertex AI."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from blackbox_adapt.errors import UsageError
from blackbox_adapt.provider import ProviderInfo

from .embedder import Embedder, EmbedderOptions
from .encoding import png_base64
from .endpoint import read_json, unexpected
from .google_login import GoogleLogin, is_google
from .remote import concurrency_field, missing_extra
from .templates import IMAGE, TEXT, fill
from .urls import PlainUrl, host_of

if TYPE_CHECKING:
    from torch import Tensor


class VertexOptions(EmbedderOptions):
    concurrency: int = concurrency_field(8)
    project: str = Field(pattern=r"^[a-z0-9][a-z0-9.:-]*$", description="The ID of the project to bill.")
    region: str = Field("us-central1", pattern=r"^[a-z][a-z0-9-]*$", description="Where the model runs.")
    model: str = Field("multimodalembedding@001", pattern=r"^\w[\w.@-]*$", description="The model's ID.")
    dimension: Annotated[Literal[128, 256, 512, 1408], BeforeValidator(int)] = Field(
        1408, description="The length of a vector."
    )
    key_file: str | None = Field(
        None, description="A service account's key file, to use instead of your default login."
    )
    endpoint_url: PlainUrl | None = Field(None, description="Call this address instead of the region's.")
    text_price: float = Field(0.0002, ge=0, description="US dollars for 1,000 characters of text.")


class Vertex(Embedder):
    """Google's multimodal embeddings, on Vertex AI."""

    Options = VertexOptions
    context = 32

    @staticmethod
    def unavailable() -> str | None:
        return missing_extra("google.auth", "google-auth", "google")

    def __init__(self, options: VertexOptions) -> None:
        from .transport import new_session

        if problem := self.unavailable():
            raise UsageError(problem)
        base = options.endpoint_url or f"https://{options.region}-aiplatform.googleapis.com"
        if not (is_google(base) or options.key_file):
            raise UsageError("The default Google login goes only to googleapis.com. Pass -o key_file=PATH.")
        self._options, self._logit_scale = options, options.logit_scale
        place = f"projects/{options.project}/locations/{options.region}"
        self._url = f"{base}/v1/{place}/publishers/google/models/{options.model}:predict"
        self._login = GoogleLogin(options.key_file, options.timeout)
        self._session = new_session(self._url, options, self._login.tokens)
        parameters = {"parameters": {"dimension": options.dimension}}
        self._image_body = {"instances": [{"image": {"bytesBase64Encoded": IMAGE}}], **parameters}
        self._text_body = {"instances": [{"text": TEXT}], **parameters}
        path = "predictions[].not_null(imageEmbedding, textEmbedding)"
        asked = {"image_body": self._image_body, "text_body": self._text_body, "vectors_path": path}
        self.info = ProviderInfo(
            identity=options.identity("google-vertex", options.model, **asked) | {"host": host_of(base)},
            kind="logits",
            image_size=512,  # The service resizes every image to this.
            max_size=2048,
            max_concurrency=options.concurrency,
            rate=2,  # The lowest of the regions' default quotas.
            price=0.0001,
            host=host_of(base),
        )

    def embed_images(self, images: Tensor) -> Any:
        return self._predict(fill(self._image_body, IMAGE, [png_base64(images[0])]), "imageEmbedding")

    def embed_texts(self, texts: Sequence[str]) -> tuple[Any, None]:
        return self._predict(fill(self._text_body, TEXT, texts), "textEmbedding"), None

    def text_cost(self, texts: Sequence[str]) -> float:
        return round(sum(map(len, texts)) * self._options.text_price / 1000, 12)

    def _predict(self, body: dict[str, Any], field: str) -> Any:
        with self._login.headers() as headers:
            headers["Content-Type"] = "application/json"
            response = self._session.post(self._url, json.dumps(body).encode(), headers=headers)
        reply = read_json(response.content, self.info.host, self._login.tokens)
        try:
            return [prediction[field] for prediction in reply["predictions"]]
        except (TypeError, LookupError):
            raise unexpected(reply, field, self._login.tokens) from None
