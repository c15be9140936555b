"""`aws-sagemaker`: a real-time or serverless endpoint, whose container decides the formats."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from pydantic import Field, model_validator

from blackbox_adapt.provider import Provider, Reply

from .aws import AwsClient, AwsOptions, missing_boto3
from .endpoint import read_json
from .formats import FormatOptions, read_reply, write_request
from .remote import timeout_field

if TYPE_CHECKING:
    from torch import Tensor


class SageMakerOptions(AwsOptions, FormatOptions):
    timeout: float = timeout_field(70)  # The model itself has 60 seconds.
    endpoint: str = Field(description="The endpoint's name.")
    variant: str | None = Field(None, description="The production variant; set it if there are several.")
    target_model: str | None = Field(None, description="The model of a multi-model endpoint.")
    component: str | None = Field(None, description="The inference component.")
    content_type: str = Field(
        "application/x-image", description="The content type when the body is just the image."
    )
    max_bytes: int | None = Field(
        6_291_456, ge=1024, description="The most bytes in a request. Serverless endpoints take 4 MB."
    )

    @model_validator(mode="after")
    def _no_texts(self) -> Self:
        if self.takes_texts:
            raise ValueError("this provider cannot fill in the texts, so write them out in `body`")
        return self


class SageMaker(Provider):
    """An Amazon SageMaker endpoint."""

    Options = SageMakerOptions
    unavailable = staticmethod(missing_boto3)

    def __init__(self, options: SageMakerOptions) -> None:
        self._options = options
        self._client = AwsClient("sagemaker-runtime", options)
        self.secrets = self._client.secrets
        route = {
            "EndpointName": options.endpoint,
            "TargetVariant": options.variant,
            "TargetModel": options.target_model,
            "InferenceComponentName": options.component,
        }
        self._route = {name: value for name, value in route.items() if value}
        identity = {"provider": "aws-sagemaker", **self._client.identity, **self._route}
        self.info = options.format_info(identity, self._client.host)

    def predict(self, images: Tensor) -> Reply:
        body, content_type = write_request(self._options, images)
        response = self._client.call(
            "invoke_endpoint", Body=body, ContentType=content_type, Accept="application/json", **self._route
        )
        document = read_json(response["Body"].read(), self.info.host, self.secrets)
        reply = read_reply(self._options, document, self.secrets)
        # Variants are different models, so traffic split between them must show as a change of version.
        # The same name proves nothing, since an update replaces the model behind it.
        return Reply(reply.scores, reply.version or response.get("InvokedProductionVariant"))
