"""Requests and replies whose form the user describes: what `http` and `aws-sagemaker` share."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from blackbox_adapt.core.secrets import map_strings
from blackbox_adapt.provider import ImageReply, ProviderInfo, Reply, ScoreKind

from .encoding import by_label, check_size, png, png_base64
from .endpoint import reported_error, unexpected
from .remote import FromJson, Names, RemoteOptions, fill_placeholders
from .templates import IMAGE, fill, holds, lists

if TYPE_CHECKING:
    from torch import Tensor

TEXTS = "{texts}"


def _compiles(expression: str) -> str:
    import jmespath

    try:
        jmespath.compile(expression)
    except ValueError:
        raise ValueError("it is not a JMESPath expression") from None
    return expression


JmesPath = Annotated[str, AfterValidator(_compiles)]


class ModelOptions(RemoteOptions):
    """What a self-hosted model does not say about itself."""

    kind: ScoreKind = Field("probabilities", description="What the scores are.")
    labels: Names | None = Field(
        None, description="The names of the scores, if a reply is a list of numbers."
    )
    image_size: int = Field(224, ge=1, description="The width and height that the model expects.")
    batch: int = Field(1, ge=1, description="The most images in one request.")

    def info(self, identity: dict[str, Any], host: str, max_request_bytes: int | None = None) -> ProviderInfo:
        return ProviderInfo(
            identity={**identity, **self.model_dump(include={"kind", "labels"}, exclude_none=True)},
            kind=self.kind,
            labels=self.labels,
            image_size=self.image_size,
            max_batch=self.batch,
            max_request_bytes=max_request_bytes,
            max_concurrency=self.concurrency,
            host=host,
        )


class FormatOptions(ModelOptions):
    content_type: str = Field("image/png", description="The content type when the body is just the image.")
    field: str | None = Field(None, description="Upload as this field of a multipart form.")
    body: Annotated[dict[str, Any] | list[Any], FromJson] | None = Field(
        None, description=f'Send this JSON. "{IMAGE}" becomes the PNG in base64.'
    )
    results_path: JmesPath | None = Field(None, description="JMESPath to a list with one result per image.")
    labels_path: JmesPath | None = Field(None, description="JMESPath from a result to its labels.")
    scores_path: JmesPath | None = Field(None, description="JMESPath from a result to its scores.")
    error_path: JmesPath | None = Field(None, description="JMESPath from a result to its error, if any.")
    version_path: JmesPath | None = Field(None, description="JMESPath from the reply to the model's version.")
    scale: float = Field(1, gt=0, description="Divide scores by this: 100 for percentages.")
    max_bytes: int | None = Field(None, ge=1024, description="The largest request that the service takes.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.body is not None and self.field:
            raise ValueError("give `body` or `field`, not both")
        if self.body is not None and not holds(self.body, IMAGE):
            raise ValueError(f'`body` needs "{IMAGE}" where the image goes')
        if self.batch > 1 and not (self.results_path and lists(self.body, IMAGE)):
            raise ValueError(f'a `batch` above 1 needs `results_path` and a `body` with "{IMAGE}" in a list')
        return self

    @property
    def takes_texts(self) -> bool:
        return holds(self.body, TEXTS)

    def format_info(self, identity: dict[str, Any], host: str) -> ProviderInfo:
        answering = set(FormatOptions.model_fields) - set(ModelOptions.model_fields) - {"max_bytes"}
        settings = self.model_dump(include=answering, exclude_defaults=True)
        room = self.max_bytes
        if room and self.body is not None:
            # The query layer packs by PNG bytes; base64 adds a third to those.
            room = max(1, (room - self.batch * (len(json.dumps(self.body)) + 4)) * 3 // 4)
        return self.info({**identity, **settings}, host, room)


def _with_texts(template: Any, texts: Sequence[str]) -> Any:
    return map_strings(template, lambda text: list(texts) if text == TEXTS else text)


def write_request(options: FormatOptions, images: Tensor, texts: Sequence[str] = ()) -> tuple[bytes, str]:
    """The body and its content type."""
    if options.body is not None:
        filled = fill(fill_placeholders(options.body), IMAGE, [png_base64(image) for image in images])
        body, content_type = json.dumps(_with_texts(filled, texts)).encode(), "application/json"
    elif options.field:
        from urllib3 import encode_multipart_formdata

        upload = ("image.png", png(images[0]), "image/png")
        body, content_type = encode_multipart_formdata({options.field: upload})
    else:
        body, content_type = png(images[0]), options.content_type
    check_size(len(body), options.max_bytes)
    return body, content_type


def read_reply(options: FormatOptions, reply: Any, secrets: Sequence[str]) -> Reply:
    try:
        results = _search(options.results_path, reply) if options.results_path else [reply]
        if not isinstance(results, list):
            raise TypeError
        scores = [_read_result(options, result, secrets) for result in results]
        version = _search(options.version_path, reply)
    except (TypeError, ValueError, KeyError, OverflowError):
        wanted = "labels or scores (see the options results_path, labels_path and scores_path)"
        raise unexpected(reply, wanted, secrets) from None
    return Reply(scores, None if version is None else str(version))


def _search(path: str | None, value: Any) -> Any:
    import jmespath

    return jmespath.search(path, value) if path else None


def _read_result(options: FormatOptions, result: Any, secrets: Sequence[str]) -> ImageReply:
    if error := _search(options.error_path, result):
        return reported_error(error, secrets)
    found = _search(options.scores_path or "@", result)
    if options.labels_path:
        labels = _as_list(_search(options.labels_path, result))
        if not options.scores_path:
            return [_label(label) for label in labels] or {}
        pairs = list(zip(labels, _as_list(found), strict=True))
    elif isinstance(found, dict) and found.keys() != {"label", "score"}:
        pairs = list(found.items())
    elif all(isinstance(item, dict) for item in _as_list(found)):
        pairs = [(item["label"], item["score"]) for item in _as_list(found)]
    elif all(isinstance(item, str) for item in _as_list(found)):
        return _as_list(found)
    else:
        return [_number(score) / options.scale for score in _as_list(found)]
    return by_label(((_label(label), _number(score)) for label, score in pairs), options.scale)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _label(value: Any) -> str:
    if not isinstance(value, str | int):
        raise TypeError
    return str(value)


def _number(value: Any) -> float:
    if isinstance(value, bool):
        raise TypeError
    return float(value)
