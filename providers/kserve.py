"""`kserve`: the Open Inference Protocol over REST, as KServe, Triton and MLServer speak it."""

from __future__ import annotations

import logging
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from urllib.parse import quote

from pydantic import Field, PositiveFloat, model_validator

from blackbox_adapt.errors import ProviderError, TransientError
from blackbox_adapt.provider import Errand, ImageReply, Provider, Reply

from .endpoint import Endpoint, EndpointOptions, read_json, unexpected
from .formats import ModelOptions
from .kserve_model import Signature, signature
from .kserve_tensors import read_tensor, write_request
from .remote import FromList
from .urls import Url, join

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import Tensor

_JSON_LENGTH = "Inference-Header-Content-Length"


class KServeOptions(EndpointOptions, ModelOptions):
    url: Url = Field(description="The server's base URL, without /v2.")
    model: str = Field(min_length=1, description="The model's name.")
    version: str | None = Field(None, description="The model version to call.")
    input: str = Field("input", description="The input's name, if the metadata lacks it.")
    output: str | None = Field(None, description="The tensor of scores, if there are several outputs.")
    datatype: Literal["FP32", "FP16", "UINT8", "BYTES"] = Field(
        "FP32", description="The input's type, if the metadata lacks it. BYTES sends PNG files."
    )
    layout: Literal["NCHW", "NHWC"] = Field(
        "NCHW", description="The input's axes, if the metadata lacks them."
    )
    mean: Annotated[tuple[float, float, float], FromList] = Field(
        (0, 0, 0), description="A float input gets (pixel / 255 - mean) / std."
    )
    std: Annotated[tuple[PositiveFloat, PositiveFloat, PositiveFloat], FromList] = Field(
        (1, 1, 1), description="See `mean`."
    )
    binary: bool | None = Field(
        None, description="Send binary tensors, which is far faster. By default, only Triton gets them."
    )
    kind: Literal["logits", "probabilities", "confidences"] = Field(
        "logits", description="What the scores are."
    )
    batch: int = Field(8, ge=1, description="The most images in one request.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.datatype == "FP16" and self.binary is False:
            raise ValueError("datatype FP16 needs binary=true")
        if not self.datatype.startswith("FP") and {"mean", "std"} & self.model_fields_set:
            raise ValueError("`mean` and `std` apply only to FP32 and FP16")
        return self


class KServe(Provider):
    """A KServe, Triton or MLServer model, through the Open Inference Protocol."""

    Options = KServeOptions

    def __init__(self, options: KServeOptions) -> None:
        self._options = options
        route = ["v2", "models", options.model, *(["versions", options.version] if options.version else [])]
        self._model_url = join(options.url, "/".join(quote(part, safe="") for part in route))
        self._endpoint = Endpoint(join(self._model_url, "infer"), options, options.key())
        self.secrets = self._endpoint.secrets
        tensors = options.model_dump(include={"input", "output", "datatype", "layout"})
        scaling = {"mean": list(map(float, options.mean)), "std": list(map(float, options.std))}
        identity = {"provider": "kserve", **self._endpoint.identity, **tensors, **scaling}
        self.info = options.info(identity, self._endpoint.host)
        self._lock = threading.Lock()
        self._signature: Signature | None = None

    def errands(self, *, fresh: bool = False) -> Sequence[Errand]:
        def run() -> None:
            self._read_metadata()

        return [Errand(run)] if self._signature is None else []

    def predict(self, images: Tensor) -> Reply:
        model = self._read_metadata()
        if len(images) <= model.batch:
            return Reply(*self._infer(model, images))
        # The plan was made before the metadata was read. A part that fails must not cost the others.
        rows: list[ImageReply] = []
        version = None
        for part in images.split(model.batch):
            try:
                scores, version = self._infer(model, part)
                rows += scores.tolist()
            except TransientError as error:
                rows += [error] * len(part)
        return Reply(rows, version)

    def _read_metadata(self) -> Signature:
        with self._lock:
            if self._signature is None:
                model, server = self._get(self._model_url), self._get(join(self._options.url, "v2"))
                try:
                    has_config = "model_configuration" in (server.get("extensions") or ())
                    config = self._get(join(self._model_url, "config")) if has_config else {}
                    found = signature(self._options, model, server, int(config.get("max_batch_size", 0)))
                except (TypeError, LookupError, AttributeError):
                    raise unexpected(model, "a model's metadata", self.secrets) from None
                if set(found.size) - {-1, self.info.image_size}:
                    logging.getLogger("blackbox_adapt").warning(
                        "The model takes images of %s x %s pixels, and others are resized to that as they "
                        "are sent. Set -o image_size to lose no detail, and to have exports give that size.",
                        *reversed(found.size),
                    )
                self._signature = found
            return self._signature

    def _get(self, url: str) -> dict[str, Any]:
        """Nothing if it is refused: a gateway may expose only the route that infers."""
        try:
            found = read_json(self._endpoint.get(url).content, self.info.host, self.secrets)
        except TransientError:
            raise
        except ProviderError:
            return {}
        return found if isinstance(found, dict) else {}

    def _infer(self, model: Signature, images: Tensor) -> tuple[ndarray, str | None]:
        count = len(images)
        if model.fixed_batch:
            images = images[[min(index, count - 1) for index in range(model.batch)]]
        header, tensor = write_request(model, images)
        if model.binary:
            length = {_JSON_LENGTH: str(len(header))}
            response = self._endpoint.post(header + tensor, "application/octet-stream", length)
        else:
            response = self._endpoint.post(header, "application/json")
        body, declared = response.content, response.headers.get(_JSON_LENGTH, "")
        split = int(declared) if declared.isdecimal() else len(body)
        reply = read_json(body[:split], self.info.host, self.secrets)
        try:
            scores = read_tensor(reply["outputs"], model.output, body[split:])
            # One image's scores may come without a batch axis.
            scores = scores.reshape(
                1 if not model.batched or (count == 1 and scores.ndim == 1) else len(scores), -1
            )
        except (TypeError, LookupError, ValueError, AttributeError):
            wanted = "one tensor of scores (choose among several with the option `output`)"
            raise unexpected(reply, wanted, self.secrets) from None
        if len(scores) != len(images):
            raise unexpected(reply, f"scores for {len(images)} images", self.secrets)
        version = reply.get("model_version")
        return scores[:count], str(version) if version else None
