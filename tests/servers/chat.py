"""An OpenAI-compatible chat model that answers questions about an image."""

import math
import re
from base64 import b64decode

from tests.servers.base import KEY, Response, Server, decode
from tests.servers.model import probabilities, ranked


def completion(*positions, finish="stop", scored=True, said=None):
    """A reply. Each position is the token written there, or a mapping from token to chance with it first."""
    content = []
    for position in positions:
        chances = {position: 0.9} if isinstance(position, str) else position
        top = [{"token": token, "logprob": math.log(chance)} for token, chance in chances.items()]
        content.append({**top[0], "top_logprobs": top})
    message = {"content": said or "".join(token["token"] for token in content)}
    choice = {"message": message, "logprobs": {"content": content} if scored else None}
    return {"model": "colours", "choices": [{**choice, "finish_reason": finish}]}


class ChatServer(Server):
    """`refuses` are request fields that it does not support. `tokens` counts what it has billed."""

    provider = "openai"

    def __init__(self, *, refuses=(), most_logprobs=20, splits_numbers=False, **settings):
        super().__init__(**settings)
        self.refuses, self.most_logprobs, self.splits_numbers = refuses, most_logprobs, splits_numbers
        self.tokens = [0, 0]

    @property
    def options(self):
        return {"url": f"{self.url}/v1", "model": "colours", "api_key": KEY}

    def failure(self, status, message="injected"):
        return Response({"error": {"message": message, "type": "invalid_request_error"}}, status)

    def answer(self, request):
        body = request.json()
        if request.path not in ("/v1/chat/completions", "/openai/v1/chat/completions"):
            raise self.failure(404, "Unknown route.")
        if request.headers["Authorization"] != f"Bearer {KEY}" and request.headers["api-key"] != KEY:
            raise self.failure(401, f"Incorrect API key: {request.headers['Authorization']}")
        for name in body.keys() & self.refuses:
            raise self.failure(400, f"Unsupported parameter: '{name}' is not supported with this model.")
        if None in body.values() or body.get("top_logprobs", 0) > self.most_logprobs * ("logprobs" in body):
            raise self.failure(400, "A field is null, or top_logprobs is too high.")
        parts = {part["type"]: part[part["type"]] for part in body["messages"][0]["content"]}
        file = b64decode(parts["image_url"]["url"].removeprefix("data:image/png;base64,"))
        image = decode(file, self.failure(400, "Invalid image."))
        if body.get("logprobs"):
            reply = self._choose(image, parts["text"], body["top_logprobs"])
        else:
            texts = re.findall(r"^- (.*)$", parts["text"], re.MULTILINE)
            best = ranked(probabilities(image, texts), texts)[0][0]
            reply = completion(best.removeprefix("a photo of a ").capitalize(), scored=False)
        read = len(parts["text"]) // 4 + (85 if parts["image_url"].get("detail") == "low" else 255)
        with self._lock:
            self.tokens = [self.tokens[0] + read, self.tokens[1] + 2]
        return reply | {"usage": {"prompt_tokens": read, "completion_tokens": 2}}

    def _choose(self, image, prompt, count):
        choices = dict(re.findall(r"^(\w+)\. (.*)$", prompt, re.MULTILINE))
        answers = ranked(probabilities(image, list(choices.values())), list(choices))
        # A little of the mass goes to chatter, and each answer has two spellings.
        chances = {"The": 0.01}
        for answer, score in answers:
            first = answer[0] if self.splits_numbers else answer
            for token, share in ((first, 0.8), (f" {first}", 0.1)):
                chances[token] = chances.get(token, 0) + share * score
        written = list(answers[0][0]) if self.splits_numbers else [answers[0][0]]
        top = sorted(chances.items(), key=lambda pair: (pair[0] != written[0], -pair[1]))
        return completion(dict(top[:count]), *written[1:])
