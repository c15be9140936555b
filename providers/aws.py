"""A boto3 client that does not retry and looks up no credentials until it is called."""

from __future__ import annotations

import io
import os
import threading
from typing import Any

from pydantic import Field

from blackbox_adapt.errors import ProviderError, TransientError, UsageError

from .remote import RemoteOptions, missing_extra
from .urls import PlainUrl, host_of

# Throttling comes with status 400, so only its name tells it from a bad request.
_THROTTLED = {"ThrottlingException", "ProvisionedThroughputExceededException"}
_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


def missing_boto3() -> str | None:
    return missing_extra("boto3", "boto3", "aws")


class AwsOptions(RemoteOptions):
    region: str | None = Field(None, description="The AWS region. By default, your configured one.")
    profile: str | None = Field(None, description="The profile to use from your AWS configuration.")
    endpoint_url: PlainUrl | None = Field(
        None, description="Call this address instead, such as a VPC endpoint."
    )


class AwsClient:
    def __init__(self, service: str, options: AwsOptions) -> None:
        if problem := missing_boto3():
            raise UsageError(problem)
        import boto3
        import botocore.session
        from botocore.config import Config

        from .transport import new_session

        core = botocore.session.get_session()
        region = options.region or os.environ.get("AWS_REGION")
        self._boto = boto3.Session(region_name=region, profile_name=options.profile, botocore_session=core)
        if not self._boto.region_name:
            raise UsageError("No AWS region is configured. Pass -o region=REGION.")
        self.region: str = self._boto.region_name
        self._service = service
        # `max_attempts=1` would still retry once, and the `auto` mode asks the metadata service.
        self._config = Config(retries={"total_max_attempts": 1}, defaults_mode="standard")
        # An unsigned client resolves the endpoint, AWS_ENDPOINT_URL included, and needs no credentials.
        unsigned = self._config.merge(Config(signature_version=botocore.UNSIGNED))
        self._url = self._boto.client(
            service, endpoint_url=options.endpoint_url, config=unsigned
        ).meta.endpoint_url
        self.host = host_of(self._url)
        self.identity = {"host": self.host, "region": self.region, **options.placeholder_identity()}
        self.secrets = [os.environ[name] for name in _SECRET_VARIABLES if os.environ.get(name)]
        self.secrets += options.secrets()
        self._http = new_session(self._url, options, self.secrets, raises=False)
        self._http.verify = core.get_config_variable("ca_bundle") or self._http.verify
        self._lock = threading.Lock()
        self._client: Any = None

    def call(self, operation: str, **parameters: Any) -> dict[str, Any]:
        from botocore import exceptions

        try:
            return getattr(self._signed(), operation)(**parameters)
        except exceptions.ClientError as error:
            raise self._classify(error.response) from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            raise TransientError(f"AWS credentials could not be renewed: {error}") from None
        except exceptions.NoCredentialsError:
            raise ProviderError("No AWS credentials were found. Run `aws configure`.") from None
        except exceptions.BotoCoreError as error:
            raise ProviderError(f"boto3 failed: {error}") from None

    def _signed(self) -> Any:
        with self._lock:
            if self._client is None:
                self._client = self._boto.client(self._service, endpoint_url=self._url, config=self._config)
                self._client.meta.events.register("before-send", self._send)
            return self._client

    def _send(self, request: Any, **event: Any) -> Any:
        """Send what boto3 signed through our transport, since its own reads a reply of any size."""
        from botocore.awsrequest import AWSResponse
        from urllib3 import HTTPResponse

        headers = {**request.headers, "Accept-Encoding": "identity"}
        response = self._http.request(request.method, request.url, data=request.body, headers=headers)
        raw = HTTPResponse(io.BytesIO(response.content), preload_content=False)
        return AWSResponse(request.url, response.status_code, response.headers, raw)

    def _classify(self, reply: dict[str, Any]) -> ProviderError:
        from .transport import excerpt, is_transient, retry_after

        meta, error = reply["ResponseMetadata"], reply.get("Error", {})
        status, code = meta["HTTPStatusCode"], error.get("Code") or "error"
        # A complaint about a signature quotes the signed headers, session token included.
        detail = (error.get("Message") or "").partition("The Canonical String")[0]
        message = f"HTTP {status} {code} from {self.host}: {excerpt(detail.encode(), self.secrets)}"
        if code == "ModelError":
            # It wraps the container's own status, which is 0 for a timeout.
            status = reply.get("OriginalStatusCode", status) or 504
        if code in _THROTTLED:
            status = 429
        if is_transient(status):
            return TransientError(message, retry_after(meta.get("HTTPHeaders", {})), status=status)
        if code == "ResourceNotReadyException":
            message += " Start the model with `aws rekognition start-project-version`."
        return ProviderError(message, status=status)
