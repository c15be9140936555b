"""`kserve`: the Open Inference Protocol over REST, as KServe, Triton and MLServer speak it."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from urllib.parse import quote

from pydantic import Field, PositiveFloat, model_validator
from pydantic_core import to_json

from blackbox_adapt.provider import Provider, Reply

from .encoding import png, png_base64
from .endpoint import Endpoint, EndpointOptions, read_json, unexpected
from .formats import ModelOptions
from .remote import FromList
from .urls import Url, join

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import Tensor

_JSON_LENGTH = "Inference-Header-Content-Length"
_DTYPES = {"FP16": "<f2", "FP32": "<f4", "FP64": "<f8", "UINT8": "u1"}


class KServeOptions(EndpointOptions, ModelOptions):
    url: Url = Field(description="The server's base URL, without /v2.")
    model: str = Field(min_length=1, description="The model's name.")
    version: str | None = Field(None, description="The model version to call.")
    input: str = Field("input", description="The input tensor's name.")
    output: str | None = Field(None, description="The tensor of scores, if there are several outputs.")
    datatype: Literal["FP32", "FP16", "UINT8", "BYTES"] = Field("FP32", description="BYTES sends PNG files.")
    layout: Literal["NCHW", "NHWC"] = Field("NCHW", description="The order of the input's axes.")
    mean: Annotated[tuple[float, float, float], FromList] = Field(
        (0, 0, 0), description="Floats are (pixel / 255 - mean) / std."
    )
    std: Annotated[tuple[PositiveFloat, PositiveFloat, PositiveFloat], FromList] = Field(
        (1, 1, 1), description="See `mean`."
    )
    binary: bool = Field(False, description="Use binary tensors: far faster, but not in MLServer.")
    kind: Literal["logits", "probabilities", "confidences"] = Field(
        "logits", description="What the scores are."
    )
    batch: int = Field(8, ge=1, description="Images in one request; at most the model's max_batch_size.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.datatype == "FP16" and not self.binary:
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
        url = join(options.url, "/".join(quote(part, safe="") for part in [*route, "infer"]))
        self._endpoint = Endpoint(url, options, options.key())
        self.secrets = self._endpoint.secrets
        tensors = options.model_dump(include={"input", "output", "datatype", "layout"})
        scaling = {"mean": list(map(float, options.mean)), "std": list(map(float, options.std))}
        identity = {"provider": "kserve", **self._endpoint.identity, **tensors, **scaling}
        self.info = options.info(identity, self._endpoint.host)

    def predict(self, images: Tensor) -> Reply:
        header, tensor = self._request(images)
        if self._options.binary:
            length = {_JSON_LENGTH: str(len(header))}
            response = self._endpoint.post(header + tensor, "application/octet-stream", length)
        else:
            response = self._endpoint.post(header, "application/json")
        body, declared = response.content, response.headers.get(_JSON_LENGTH, "")
        split = int(declared) if declared.isdecimal() else len(body)
        reply = read_json(body[:split], self.info.host, self.secrets)
        try:
            scores = self._scores(reply["outputs"], body[split:])
        except (TypeError, LookupError, ValueError, AttributeError):
            wanted = "one tensor of scores (choose among several with the option `output`)"
            raise unexpected(reply, wanted, self.secrets) from None
        version = reply.get("model_version")
        return Reply(scores, str(version) if version else None)

    def _request(self, images: Tensor) -> tuple[bytes, bytes]:
        """The JSON, and the binary tensor that follows it."""
        options = self._options
        tensor: dict[str, Any] = {"name": options.input, "datatype": options.datatype, "shape": [len(images)]}
        request: dict[str, Any] = {"inputs": [tensor]}
        raw = b""
        if options.datatype != "BYTES":
            pixels = self._pixels(images)
            tensor["shape"] = pixels.shape
            if options.binary:
                raw = pixels.tobytes()
            else:
                tensor["data"] = pixels.ravel().tolist()
        elif options.binary:
            raw = b"".join(struct.pack("<I", len(file)) + file for file in map(png, images))
        else:
            tensor["data"] = [png_base64(image) for image in images]
        if options.output:
            # KServe ignores `binary_data_output` once outputs are named.
            wish = {"parameters": {"binary_data": True}} if options.binary else {}
            request["outputs"] = [{"name": options.output, **wish}]
        if options.binary:
            tensor["parameters"] = {"binary_data_size": len(raw)}
            request["parameters"] = {"binary_data_output": True}
        # Several times faster than `json` on a million floats.
        return to_json(request), raw

    def _pixels(self, images: Tensor) -> ndarray:
        import numpy as np

        options = self._options
        pixels = images.cpu().numpy()
        if options.datatype != "UINT8":
            mean, std = np.array([options.mean, options.std], np.float32)
            pixels = (pixels / np.float32(255) - mean) / std
        if options.layout == "NCHW":
            pixels = pixels.transpose(0, 3, 1, 2)
        return np.ascontiguousarray(pixels, _DTYPES[options.datatype])

    def _scores(self, outputs: list[dict[str, Any]], raw: bytes) -> ndarray:
        import numpy as np

        sizes = [(output.get("parameters") or {}).get("binary_data_size") or 0 for output in outputs]
        (index,) = (i for i, output in enumerate(outputs) if self._options.output in (None, output["name"]))
        output, start = outputs[index], sum(sizes[:index])
        if sizes[index]:
            values = np.frombuffer(raw[start : start + sizes[index]], _DTYPES[output["datatype"]])
        else:
            values = np.asarray(output["data"])
        scores = np.atleast_2d(values.astype(np.float64).reshape(output["shape"]))
        return scores.reshape(len(scores), -1)
