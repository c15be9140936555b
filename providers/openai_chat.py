"""`openai`: a vision chat model is asked which class an image shows."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from blackbox_adapt.errors import ProviderError, TransientError, UsageError
from blackbox_adapt.provider import ImageReply, Provider, ProviderInfo, Reply

from .chat_answers import ByName, MultipleChoice, NoAnswer
from .encoding import png_base64
from .endpoint import Endpoint, EndpointOptions, read_json, unexpected
from .remote import FromJson, fill_placeholders, from_environment
from .texts import bound_copy, bound_texts
from .urls import Url, join

if TYPE_CHECKING:
    from torch import Tensor

_OPENAI = re.compile(r"https://(\w+\.)?api\.openai\.com/")
_AZURE = re.compile(r"https://[\w.-]+\.azure\.(com|us|cn)/")
#: OpenAI and Azure have retired the first, and not every compatible server knows the second.
_LIMITS = ("max_tokens", "max_completion_tokens")
_FILTERED = re.compile(r"content[ _](filter|management|policy|safety)", re.IGNORECASE)
_UNSUPPORTED = re.compile(r"unsupported[ _](parameter|value)", re.IGNORECASE)
_REASONING = "It reasons before it answers. Switch that off with the option `extra`."


class OpenAIOptions(EndpointOptions):
    model: str = Field(description="A vision model.")
    url: Url = Field("https://api.openai.com/v1", description="The API's base URL.")
    question: str = Field(
        "Which of these best describes the image?",
        description="The question that comes before the list of classes.",
    )
    logprobs: bool = Field(
        True, description="If false, read the model's written answer, which has no scores."
    )
    top_logprobs: int = Field(
        20, ge=1, description="How many possible answers to score. OpenAI allows 20 at most."
    )
    detail: Literal["low", "high", "auto"] | None = Field(
        None, description="How closely the model looks. On OpenAI, low is the cheapest."
    )
    image_size: int = Field(224, ge=1, description="The width and height of the images to send.")
    extra: Annotated[dict[str, Any], FromJson] | None = Field(
        None, description="More request fields, as JSON; null removes a field."
    )
    input_price: float | None = Field(None, ge=0, description="US dollars for a million input tokens.")
    output_price: float | None = Field(None, ge=0, description="US dollars for a million output tokens.")
    image_tokens: int = Field(3000, ge=0, description="The tokens per image that a plan's estimate assumes.")

    @model_validator(mode="after")
    def _both_prices(self) -> Self:
        if (self.input_price is None) != (self.output_price is None):
            raise ValueError("give both `input_price` and `output_price`")
        return self


class OpenAIChat(Provider):
    """An OpenAI-compatible vision chat endpoint, with or without log probabilities."""

    Options = OpenAIOptions
    # Every choice competes for the same few scored tokens, so probe texts would crowd out the classes.
    max_texts = 0
    _question: MultipleChoice | ByName

    def __init__(self, options: OpenAIOptions) -> None:
        self._options, self._extra = options, fill_placeholders(options.extra or {})
        url = join(options.url, "chat/completions")
        key = options.key() or (from_environment("OPENAI_API_KEY") if _OPENAI.match(url) else None)
        self._limit = _LIMITS[bool(_OPENAI.match(url) or _AZURE.match(url))]
        self._endpoint = Endpoint(url, options, key)
        self.secrets = self._endpoint.secrets
        scoring = "top_logprobs" if options.logprobs else "logprobs"
        asked = options.model_dump(include={"model", "question", "detail", "extra", scoring})
        self.info = ProviderInfo(
            identity={"provider": "openai", **self._endpoint.identity, **asked},
            kind="logits" if options.logprobs else "probabilities",
            image_size=options.image_size,
            max_size=2048,  # OpenAI shrinks anything larger.
            max_concurrency=options.concurrency,
            price=self._dollars(options.image_tokens, MultipleChoice.tokens),
            host=self._endpoint.host,
        )

    def with_texts(self, texts: Sequence[str]) -> Provider:
        bound = bound_copy(self, texts)
        bound._question = (MultipleChoice if self._options.logprobs else ByName)(texts)
        # Few scripts take more than a token for two bytes.
        tokens = (
            self._options.image_tokens + len(bound._question.prompt(self._options.question).encode()) // 2
        )
        fields = bound._fields()
        longest = max((fields[name] for name in _LIMITS if name in fields), default=bound._question.tokens)
        if (price := self._dollars(tokens, longest)) is not None:
            bound.info = replace(bound.info, price=price)
        return bound

    def predict(self, images: Tensor) -> Reply:
        """The reply's `model` is no version: servers echo the name, whatever weights lie behind it."""
        bound_texts(self)
        try:
            response = self._endpoint.post(json.dumps(self._request(images[0])).encode(), "application/json")
        except ProviderError as error:
            # Spent credit is a 429 too, but waiting does not end it.
            if "insufficient_quota" in str(error):
                raise ProviderError(f"{error} Check the account's credit.", status=402) from None
            if _UNSUPPORTED.search(str(error)):
                advice = "Remove a field with -o extra='{\"FIELD\": null}', or use -o logprobs=false."
                raise UsageError(f"{error} {advice}") from None
            if _FILTERED.search(str(error)) and not isinstance(error, TransientError):
                return Reply([error])
            raise
        reply = read_json(response.content, self.info.host, self.secrets)
        try:
            return Reply([self._read(reply["choices"][0])], cost=self._cost(reply.get("usage") or {}))
        except UsageError:
            raise
        except (TypeError, ValueError, LookupError, AttributeError, OverflowError):
            raise unexpected(reply, "a chat completion", self.secrets) from None

    def _fields(self) -> dict[str, Any]:
        options, extra = self._options, self._extra
        fields: dict[str, Any] = {"temperature": 0}
        if not any(extra.get(name) for name in _LIMITS):
            fields[self._limit] = self._question.tokens
        if options.logprobs:
            fields |= {"logprobs": True, "top_logprobs": options.top_logprobs}
        return {name: value for name, value in (fields | extra).items() if value is not None}

    def _request(self, image: Tensor) -> dict[str, Any]:
        options = self._options
        picture = {"url": f"data:image/png;base64,{png_base64(image)}"}
        if options.detail:
            picture["detail"] = options.detail
        prompt = self._question.prompt(options.question)
        content = [{"type": "image_url", "image_url": picture}, {"type": "text", "text": prompt}]
        return self._fields() | {"model": options.model, "messages": [{"role": "user", "content": content}]}

    def _read(self, choice: dict[str, Any]) -> ImageReply:
        from .transport import excerpt

        message = choice.get("message") or {}
        refused = message.get("refusal") or choice.get("finish_reason") == "content_filter"
        try:
            if not refused:
                return self._question.read(choice)
            advice = "It refused the image, or a content filter did."
        except NoAnswer as error:
            advice = str(error)
        tokens = [token["token"] for token in (choice.get("logprobs") or {}).get("content") or ()]
        said = json.dumps(
            tokens or message.get("refusal") or message.get("content") or "", ensure_ascii=False
        )
        thinks = "<think" in said or message.get("reasoning") or message.get("reasoning_content")
        if not refused and (thinks or (said == '""' and choice.get("finish_reason") == "length")):
            advice = _REASONING
        shown = excerpt(said.encode(), self.secrets)
        return ProviderError(f"The model did not answer with a class. It wrote {shown}. {advice}".strip())

    def _cost(self, usage: dict[str, Any]) -> float | None:
        counts = usage.get("prompt_tokens"), usage.get("completion_tokens")
        if not all(isinstance(count, int) and count >= 0 for count in counts) or not counts[0]:
            return None
        return self._dollars(*counts)

    def _dollars(self, read: Any, written: Any) -> float | None:
        options = self._options
        if options.input_price is None or options.output_price is None:
            return None
        return round((read * options.input_price + written * options.output_price) / 1e6, 12)
