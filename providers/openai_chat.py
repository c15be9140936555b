"""`openai`: a vision chat model answers a multiple-choice question with one token."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from string import ascii_uppercase
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from blackbox_adapt.errors import ProviderError, TransientError
from blackbox_adapt.provider import Provider, ProviderInfo, Reply

from .encoding import png_base64
from .endpoint import Endpoint, EndpointOptions, read_json, unexpected
from .remote import FromJson, from_environment
from .texts import bound_copy, bound_texts
from .urls import Url, join

if TYPE_CHECKING:
    from torch import Tensor

_OPENAI = "https://api.openai.com/"


class OpenAIOptions(EndpointOptions):
    model: str = Field(description="A vision model that returns log probabilities.")
    url: Url = Field(f"{_OPENAI}v1", description="The API's base URL.")
    question: str = Field("Which of these best describes the image?", description="Asked before the choices.")
    top_logprobs: int = Field(20, ge=1, description="Tokens to score; OpenAI allows 20.")
    detail: Literal["low", "high", "auto"] | None = Field(None, description="OpenAI's image detail.")
    image_size: int = Field(224, ge=1, description="The side of the images to send.")
    extra: Annotated[dict[str, Any], FromJson] | None = Field(
        None, description="More request fields, as JSON."
    )


class OpenAIChat(Provider):
    """An OpenAI-compatible vision chat endpoint, scored from top_logprobs."""

    Options = OpenAIOptions
    # Every choice competes for the same few scored tokens, so probe texts would crowd out the classes.
    max_texts = 0

    def __init__(self, options: OpenAIOptions) -> None:
        self._options = options
        url = join(options.url, "chat/completions")
        official = url.startswith(_OPENAI)
        key = options.key() or (from_environment("OPENAI_API_KEY") if official else None)
        # OpenAI has retired the older name, and not every compatible server knows the newer one.
        self._limit = "max_completion_tokens" if official else "max_tokens"
        self._endpoint = Endpoint(url, options, key)
        self.secrets = self._endpoint.secrets
        asked = options.model_dump(include={"model", "question", "top_logprobs", "detail", "extra"})
        self.info = ProviderInfo(
            identity={"provider": "openai", **self._endpoint.identity, **asked},
            kind="logits",
            image_size=options.image_size,
            max_size=2048,  # OpenAI shrinks anything larger.
            max_concurrency=options.concurrency,
            host=self._endpoint.host,
        )

    def with_texts(self, texts: Sequence[str]) -> Provider:
        return bound_copy(self, texts)

    def predict(self, images: Tensor) -> Reply:
        choices = _choices(bound_texts(self))
        body = json.dumps(self._request(images[0], choices)).encode()
        try:
            response = self._endpoint.post(body, "application/json")
        except TransientError as error:
            # Spent credit is a 429 too, but waiting does not end it.
            if "insufficient_quota" in str(error):
                raise ProviderError(f"{error} Check the account's credit.") from None
            raise
        reply = read_json(response.content, self.info.host, self.secrets)
        try:
            tokens = reply["choices"][0]["logprobs"]["content"]
            scores = _scores(tokens[0]["top_logprobs"], choices) if tokens != [] else {}
        except (TypeError, LookupError, AttributeError, OverflowError):
            raise unexpected(reply, "top_logprobs (not every model returns them)", self.secrets) from None
        # Not `system_fingerprint`, which differs between the machines that serve one model.
        return Reply([scores], reply.get("model"))

    def _request(self, image: Tensor, choices: dict[str, str]) -> dict[str, Any]:
        options = self._options
        picture = {"url": f"data:image/png;base64,{png_base64(image)}"}
        if options.detail:
            picture["detail"] = options.detail
        mark = "letter" if "A" in choices else "number"
        listed = [f"{answer}. {text}" for answer, text in choices.items()]
        prompt = "\n".join([options.question, *listed, f"Answer with the {mark} alone."])
        content = [{"type": "image_url", "image_url": picture}, {"type": "text", "text": prompt}]
        return {
            self._limit: 1,
            **(options.extra or {}),
            "model": options.model,
            "messages": [{"role": "user", "content": content}],
            "logprobs": True,
            "top_logprobs": options.top_logprobs,
        }


def _choices(texts: Sequence[str]) -> dict[str, str]:
    """Each text under an answer that is one token long."""
    answers = ascii_uppercase if len(texts) <= 26 else [str(number + 1) for number in range(len(texts))]
    return dict(zip(answers, texts, strict=False))


def _scores(tokens: list[dict[str, Any]], choices: dict[str, str]) -> dict[str, float]:
    """Log probabilities, with `A`, ` a` and `(A` merged. They are not renormalised: the rest is a signal."""
    mass: defaultdict[str, float] = defaultdict(float)
    for token in tokens:
        if text := choices.get(token["token"].strip(" \n.()*").upper()):
            mass[text] += math.exp(token["logprob"])
    # -9999, which stands for "very unlikely", comes to zero and is left unknown.
    return {text: math.log(total) for text, total in mass.items() if total != 0}
