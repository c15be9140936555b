"""`embeddings`: any JSON service that embeds images and texts in one space. The defaults suit Infinity."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, model_validator

from blackbox_adapt.provider import Errand, ProviderInfo

from .embedder import Embedder, EmbedderOptions
from .encoding import png_base64
from .endpoint import Endpoint, EndpointOptions, read_json, unexpected
from .formats import JmesPath
from .remote import FromJson, concurrency_field, fill_placeholders, timeout_field
from .templates import IMAGE, TEXT, fill, holds, lists
from .urls import Url

if TYPE_CHECKING:
    from torch import Tensor

    from .local_texts import LocalTexts

Body = Annotated[dict[str, Any], FromJson]
_BATCH = 8


class EmbeddingsOptions(EndpointOptions, EmbedderOptions):
    concurrency: int = concurrency_field(4)
    timeout: float = timeout_field(120)  # A server on a CPU queues the requests that are in flight.
    url: Url = Field(description="Where to POST images and texts.")
    model: str | None = Field(None, description='Sent as the field "model" of each request.')
    image_body: Body = Field(
        {"modality": "image", "input": [f"data:image/png;base64,{IMAGE}"]},
        description=f'The JSON to send for images. "{IMAGE}" becomes the PNG in base64.',
    )
    text_body: Body = Field(
        {"input": [TEXT]}, description=f'The JSON to send for texts. "{TEXT}" becomes the text.'
    )
    vectors_path: JmesPath = Field(
        "sort_by(data, &not_null(index, `0`))[].embedding", description="JMESPath to the list of vectors."
    )
    batch: int | None = Field(
        None,
        ge=1,
        description=f"The most images in a request. By default {_BATCH}, if image_body has a list.",
    )
    image_size: int = Field(224, ge=1, description="The width and height that the model expects.")
    text_price: float | None = Field(
        None, ge=0, description="US dollars per text. By default, the price of an image."
    )
    text_model: str | None = Field(
        None, description="Embed the texts on this machine, with this copy of the service's checkpoint."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name, marker in (("image_body", IMAGE), ("text_body", TEXT)):
            if not holds(getattr(self, name), marker):
                raise ValueError(f'`{name}` needs "{marker}" where the {marker.strip("{}")} goes')
        if (self.batch or 1) > 1 and not lists(self.image_body, IMAGE):
            raise ValueError(f'a `batch` above 1 needs an `image_body` with "{IMAGE}" in a list')
        return self


class Embeddings(Embedder):
    """A CLIP-like model behind an embeddings API: Infinity, vLLM, Cohere, Jina and others."""

    Options = EmbeddingsOptions

    def __init__(self, options: EmbeddingsOptions) -> None:
        self._options, self._logit_scale = options, options.logit_scale
        self._endpoint = Endpoint(options.url, options, options.key())
        self.secrets = self._endpoint.secrets
        self.texts_at_once = _BATCH if lists(options.text_body, TEXT) else 1
        named = {"model": options.model} if options.model else {}
        image_body, text_body = named | options.image_body, named | options.text_body
        self._image_body, self._text_body = fill_placeholders([image_body, text_body])
        asked: dict[str, Any] = {
            "image_body": image_body,
            "text_body": text_body,
            "vectors_path": options.vectors_path,
        }
        self._local: LocalTexts | None = None
        if options.text_model:
            self._local, described = _local_texts(options.text_model)
            asked |= {"text_body": None, "text_model": described}
        self.info = ProviderInfo(
            identity=options.identity("embeddings", options.model, **asked) | self._endpoint.identity,
            kind="logits",
            image_size=options.image_size,
            max_batch=options.batch or (_BATCH if lists(options.image_body, IMAGE) else 1),
            max_request_bytes=7_000_000,  # With base64 under 10 MB, which every known service takes.
            max_concurrency=options.concurrency,
            host=self._endpoint.host,
        )

    def with_texts(self, texts: Sequence[str]) -> Self:
        bound = super().with_texts(texts)
        if self._local:
            bound._vectors = self._local.embed(texts)
        return bound

    def check_classes(self, texts: Mapping[str, str]) -> None:
        (self._local.check if self._local else super().check_classes)(texts)

    def errands(self, *, fresh: bool = False) -> Sequence[Errand]:
        return () if self._local else super().errands(fresh=fresh)

    def embed_images(self, images: Tensor) -> Any:
        return self._post(fill(self._image_body, IMAGE, [png_base64(image) for image in images]))

    def embed_texts(self, texts: Sequence[str]) -> tuple[Any, None]:
        return self._post(fill(self._text_body, TEXT, texts)), None

    def text_cost(self, texts: Sequence[str]) -> float | None:
        price = self.info.price if self._options.text_price is None else self._options.text_price
        return None if price is None else round(price * len(texts), 12)

    def _post(self, body: dict[str, Any]) -> Any:
        import jmespath

        response = self._endpoint.post(json.dumps(body).encode(), "application/json")
        reply = read_json(response.content, self.info.host, self.secrets)
        try:
            vectors = jmespath.search(self._options.vectors_path, reply)
        except (ValueError, TypeError):
            vectors = None
        if not vectors or not isinstance(vectors, list):
            raise unexpected(reply, "vectors (see the option vectors_path)", self.secrets)
        return vectors if isinstance(vectors[0], list) else [vectors]


def _local_texts(name: str) -> tuple[LocalTexts, dict[str, Any]]:
    import torch
    from transformers import AutoModel

    from .local_texts import LocalTexts, find_clip

    checkpoint = find_clip(name)
    texts = LocalTexts(
        checkpoint, partial(checkpoint.load_model, AutoModel), torch.device("cpu"), torch.float32
    )
    return texts, {"name": checkpoint.name, "revision": checkpoint.revision, **texts.tokenising}
