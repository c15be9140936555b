"""An OpenAI-compatible chat model that answers multiple-choice questions about an image."""

import math
import re
from base64 import b64decode

from tests.servers.base import KEY, Response, Server, decode
from tests.servers.model import probabilities, ranked


class ChatServer(Server):
    provider = "openai"

    @property
    def options(self):
        return {"url": f"{self.url}/v1", "model": "colours", "api_key": KEY}

    def failure(self, status, message="injected"):
        return Response({"error": {"message": message, "type": "invalid_request_error"}}, status)

    def answer(self, request):
        body = request.json()
        if request.path != "/v1/chat/completions":
            raise self.failure(404, "Unknown route.")
        if request.headers["Authorization"] != f"Bearer {KEY}":
            raise self.failure(401, f"Incorrect API key: {request.headers['Authorization']}")
        if not body["logprobs"] or body["top_logprobs"] > 20 or body["max_tokens"] != 1:
            raise self.failure(400, "top_logprobs needs logprobs, and is at most 20.")
        parts = {part["type"]: part[part["type"]] for part in body["messages"][0]["content"]}
        file = b64decode(parts["image_url"]["url"].removeprefix("data:image/png;base64,"))
        choices = dict(re.findall(r"^(\w+)\. (.*)$", parts["text"], re.MULTILINE))
        scores = probabilities(decode(file, self.failure(400, "Invalid image.")), list(choices.values()))
        # A tenth of the mass goes to chatter, and each answer has two spellings.
        tokens = [("The", 0.1)]
        for answer, score in ranked(scores, list(choices)):
            tokens += [(answer, 0.8 * score), (f" {answer.lower()}", 0.1 * score)]
        tokens.sort(key=lambda pair: -pair[1])
        top = [{"token": token, "logprob": math.log(mass)} for token, mass in tokens[: body["top_logprobs"]]]
        choice = {
            "message": {"content": top[0]["token"]},
            "logprobs": {"content": [{**top[0], "top_logprobs": top}]},
        }
        return {"model": "colours-1", "system_fingerprint": f"fp_{self.requests}", "choices": [choice]}
