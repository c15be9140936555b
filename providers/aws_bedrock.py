"""`aws-bedrock`: Amazon's Titan Multimodal Embeddings."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from blackbox_adapt.provider import ProviderInfo

from .aws import AwsClient, AwsOptions, missing_boto3
from .embedder import Embedder, EmbedderOptions
from .encoding import png_base64
from .endpoint import read_json, unexpected
from .remote import concurrency_field
from .templates import IMAGE, TEXT, fill

if TYPE_CHECKING:
    from torch import Tensor


class BedrockOptions(AwsOptions, EmbedderOptions):
    concurrency: int = concurrency_field(16)
    model: str = Field("amazon.titan-embed-image-v1", description="Titan's ID, or the ARN of a copy of it.")
    dimension: Annotated[Literal[256, 384, 1024], BeforeValidator(int)] = Field(
        1024, description="The length of a vector."
    )
    text_price: float = Field(0.0008, ge=0, description="US dollars for 1,000 tokens of text.")


class Bedrock(Embedder):
    """Amazon Titan Multimodal Embeddings, on Bedrock."""

    Options = BedrockOptions
    unavailable = staticmethod(missing_boto3)
    context = 256

    def __init__(self, options: BedrockOptions) -> None:
        self._options, self._logit_scale = options, options.logit_scale
        self._client = AwsClient("bedrock-runtime", options)
        self.secrets = self._client.secrets
        # Never both in one request: the reply would be the mean of the two vectors.
        config = {"embeddingConfig": {"outputEmbeddingLength": options.dimension}}
        self._image_body, self._text_body = {"inputImage": IMAGE, **config}, {"inputText": TEXT, **config}
        asked = {"image_body": self._image_body, "text_body": self._text_body, "vectors_path": "[embedding]"}
        self.info = ProviderInfo(
            identity=options.identity("aws-bedrock", options.model, **asked) | self._client.identity,
            kind="logits",
            max_size=2048,
            max_concurrency=options.concurrency,
            rate=30,
            price=0.00006,
            host=self._client.host,
        )

    def embed_images(self, images: Tensor) -> Any:
        return [self._invoke(fill(self._image_body, IMAGE, [png_base64(images[0])]))["embedding"]]

    def embed_texts(self, texts: Sequence[str]) -> tuple[Any, float | None]:
        reply = self._invoke(fill(self._text_body, TEXT, texts))
        tokens = reply.get("inputTextTokenCount")
        return [reply["embedding"]], self._dollars(tokens) if isinstance(tokens, int) and tokens > 0 else None

    def text_cost(self, texts: Sequence[str]) -> float:
        # A token is at least a byte, and two more mark the ends.
        return self._dollars(sum(len(text.encode()) + 2 for text in texts))

    def _dollars(self, tokens: int) -> float:
        return round(tokens * self._options.text_price / 1000, 12)

    def _invoke(self, body: dict[str, Any]) -> dict[str, Any]:
        json_both_ways = {"contentType": "application/json", "accept": "application/json"}
        response = self._client.call(
            "invoke_model", modelId=self._options.model, body=json.dumps(body).encode(), **json_both_ways
        )
        reply = read_json(response["body"].read(), self.info.host, self.secrets)
        # `message` reports an error inside a successful reply.
        if not isinstance(reply, dict) or not reply.get("embedding"):
            raise unexpected(reply, "an embedding", self.secrets)
        return reply
