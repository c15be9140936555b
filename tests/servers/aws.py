"""Rekognition and the SageMaker runtime, as boto3 speaks to them."""

import os
from base64 import b64decode

from tests.servers.base import KEY, Response, Server, decode
from tests.servers.model import confidences, probabilities, ranked

ACCESS_KEY = "DUMMYACCESSKEYID"
PROJECT = "arn:aws:rekognition:us-east-1:123456789012:project/colours/version/first/1"


def dummy_aws_environment(monkeypatch):
    """Leave boto3 nothing to find but dummy credentials."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", KEY)


def error(name, status=400, **fields):
    return Response({"__type": name, "Message": name, **fields}, status, {"x-amzn-ErrorType": name})


def _require_signature(request):
    if f"Credential={ACCESS_KEY}/" not in request.headers.get("Authorization", ""):
        raise error("UnrecognizedClientException")


class RekognitionServer(Server):
    provider = "aws-rekognition"

    @property
    def options(self):
        return {"endpoint_url": self.url, "region": "us-east-1"}

    def failure(self, status):
        if status == 429:
            return error("ProvisionedThroughputExceededException")
        return error("InternalServerError" if status >= 500 else "AccessDeniedException", status)

    def answer(self, request):
        _require_signature(request)
        body = request.json()
        custom = request.headers["X-Amz-Target"] == "RekognitionService.DetectCustomLabels"
        if custom and body["ProjectVersionArn"] != PROJECT:
            raise error("ResourceNotReadyException")
        file = b64decode(body["Image"]["Bytes"])
        image = decode(file, error("InvalidImageFormatException"))
        smallest, largest, most = (64, 4096, 4 * 2**20) if custom else (80, 10_000, 5 * 2**20)
        if len(file) > most or max(image.shape[:2]) > largest:
            raise error("ImageTooLargeException")
        if min(image.shape[:2]) < smallest:
            raise error("InvalidParameterException")
        wanted = body.get("Settings", {}).get("GeneralLabels", {}).get("LabelInclusionFilters")
        labels = [
            {"Name": label, "Confidence": score}
            for label, score in ranked(100 * confidences(image))
            if score >= body.get("MinConfidence", 55) and (not wanted or label in wanted)
        ]
        if custom:
            # A detection model names a label again for each further object.
            return {"CustomLabels": labels + [{**label, "Confidence": 1.0} for label in labels[:1]]}
        return {"Labels": labels, "LabelModelVersion": "3.0"}


class SageMakerServer(Server):
    """An endpoint called `colours` that runs the built-in image classifier's container."""

    provider = "aws-sagemaker"

    @property
    def options(self):
        return {"endpoint_url": self.url, "region": "us-east-1", "endpoint": "colours"}

    def failure(self, status):
        if status == 500:
            return error("ModelError", 424, OriginalStatusCode=500)
        return error("ModelNotReadyException" if status == 429 else "AccessDeniedException", status)

    def answer(self, request):
        _require_signature(request)
        if request.path != "/endpoints/colours/invocations" or len(request.body) > 6_291_456:
            raise error("ValidationError")
        if request.headers["Content-Type"] != "application/x-image":
            raise error("ModelError", 424, OriginalStatusCode=415)
        image = decode(request.body, error("ModelError", 424, OriginalStatusCode=400))
        variant = request.headers.get("X-Amzn-SageMaker-Target-Variant", "AllTraffic")
        return Response(probabilities(image).tolist(), headers={"x-Amzn-Invoked-Production-Variant": variant})
