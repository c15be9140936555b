"""`aws-rekognition`: DetectLabels, or DetectCustomLabels for a trained project."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, model_validator

from blackbox_adapt.errors import UnreadableReply
from blackbox_adapt.provider import Provider, ProviderInfo, Reply

from .aws import AwsClient, AwsOptions, missing_boto3
from .encoding import by_label, check_size, png
from .remote import Names, concurrency_field

if TYPE_CHECKING:
    from torch import Tensor

_FAST_REGIONS = ("us-east-1", "us-west-2", "eu-west-1")


class RekognitionOptions(AwsOptions):
    concurrency: int = concurrency_field(64)
    project_version_arn: str | None = Field(None, description="Call this Custom Labels model.")
    min_confidence: float = Field(0, ge=0, le=100, description="Leave out labels below this percentage.")
    include: Names | None = Field(None, max_length=100, description="Ask DetectLabels for only these labels.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.include and self.project_version_arn:
            raise ValueError("Custom Labels does not take `include`")
        return self


class Rekognition(Provider):
    """Amazon Rekognition: DetectLabels and Custom Labels."""

    Options = RekognitionOptions
    unavailable = staticmethod(missing_boto3)

    def __init__(self, options: RekognitionOptions) -> None:
        self._client = AwsClient("rekognition", options)
        self.secrets = self._client.secrets
        self._custom = custom = bool(options.project_version_arn)
        self._parameters: dict[str, Any] = {"MinConfidence": float(options.min_confidence)}
        if custom:
            self._parameters["ProjectVersionArn"] = options.project_version_arn
        if options.include:
            self._parameters["Settings"] = {"GeneralLabels": {"LabelInclusionFilters": options.include}}
        self.info = ProviderInfo(
            identity={"provider": "aws-rekognition", **self._client.identity, **self._parameters},
            kind="confidences",
            min_size=64 if custom else 80,
            max_size=4096 if custom else 10_000,
            max_request_bytes=(4 if custom else 5) * 2**20,
            max_concurrency=options.concurrency,
            rate=50 if custom or self._client.region in _FAST_REGIONS else 5,
            host=self._client.host,
        )

    def predict(self, images: Tensor) -> Reply:
        image = png(images[0])
        check_size(len(image), self.info.max_request_bytes)
        operation, key = (
            ("detect_custom_labels", "CustomLabels") if self._custom else ("detect_labels", "Labels")
        )
        reply = self._client.call(operation, Image={"Bytes": image}, **self._parameters)
        if key not in reply and "json" not in reply["ResponseMetadata"]["HTTPHeaders"].get(
            "content-type", ""
        ):
            # boto3 reads any body, a proxy's page too, as a reply without fields.
            raise UnreadableReply(f"{self.info.host} answered without {key}, perhaps with an HTML page.")
        scores = by_label(((label["Name"], label["Confidence"]) for label in reply.get(key, ())), scale=100)
        return Reply([scores], reply.get("LabelModelVersion"))
