"""Services that embed images and texts: by mean colour, and by the colour that a text names."""

import json
import re
from base64 import b64decode, urlsafe_b64decode
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import parse_qs, unquote

import numpy as np

from tests.servers import aws
from tests.servers.base import KEY, Response, Server, decode
from tests.servers.model import colour_of

_BAD = Response({"error": "invalid input"}, 400)


def vector(colour, length=8):
    """Not of unit length, as some services' are not. Cosines fall gently with the distance in colour."""
    return np.pad([*np.subtract(colour, 0.5), 2.0], (0, length - 4))


def scores(image, texts):
    own, *others = (vector(colour) for colour in [np.mean(image, (0, 1)) / 255, *map(colour_of, texts)])
    return 100 * np.array(others) @ own / np.linalg.norm(others, axis=1) / np.linalg.norm(own)


class _Embedder(Server):
    """`texts` lists what it embedded. It reads `context` characters, and `shift` makes it another model."""

    def __init__(self, *, context=1000, **settings):
        super().__init__(**settings)
        self.texts, self.context, self.shift = [], context, 0

    def count(self, request):
        return request.body.count(b"iVBORw0KGgo")

    def image(self, encoded, length=8):
        image = decode(b64decode(encoded.removeprefix("data:image/png;base64,")), _BAD)
        return np.roll(vector(image.mean((0, 1)) / 255, length), self.shift).tolist()

    def text(self, text, length=8):
        self.texts.append(text)
        return np.roll(vector(colour_of(text[: self.context]), length), self.shift).tolist()


class EmbeddingServer(_Embedder):
    """Infinity, vLLM, Cohere and Jina, told apart by their routes and bodies."""

    provider = "embeddings"

    @property
    def options(self):
        return {"url": f"{self.url}/embeddings", "model": "colours"}

    def answer(self, request):
        body = request.json()
        if request.path != "/embeddings" and request.headers["Authorization"] != f"Bearer {KEY}":
            raise Response({"error": "invalid credentials"}, 401)
        if request.path == "/v2/embed":
            return self._cohere(body)
        if request.path == "/embeddings":
            vectors = map(self.image if body.get("modality") == "image" else self.text, body["input"])
        elif "messages" in body:
            ((part,),) = (message["content"] for message in body["messages"])
            vectors = [self.image(part["image_url"]["url"])]
        elif body["model"].startswith("jina"):
            vectors = [
                self.image(x["image"]) if "image" in x else self.text(x["text"]) for x in body["input"]
            ]
        else:
            vectors = map(self.text, body["input"])
        # Only `index` promises the order.
        return {"data": [{"index": index, "embedding": values} for index, values in enumerate(vectors)][::-1]}

    def _cohere(self, body):
        if body["embedding_types"] != ["float"] or ("images" in body) != (body["input_type"] == "image"):
            raise _BAD
        vectors = [*map(self.image, body.get("images", ())), *map(self.text, body.get("texts", ()))]
        return {"embeddings": {"float": vectors}}


class BedrockServer(_Embedder):
    provider = "aws-bedrock"

    @property
    def options(self):
        return {"endpoint_url": self.url, "region": "us-east-1"}

    def failure(self, status):
        return aws.error("ThrottlingException" if status == 429 else "InternalServerException", status)

    def answer(self, request):
        if f"Credential={aws.ACCESS_KEY}/" not in request.headers.get("Authorization", ""):
            raise aws.error("UnrecognizedClientException", 403)
        body = request.json()
        if unquote(request.path) != "/model/amazon.titan-embed-image-v1/invoke" or len(body) != 2:
            raise aws.error("ValidationException")
        length = body["embeddingConfig"]["outputEmbeddingLength"]
        if text := body.get("inputText"):
            return {"embedding": self.text(text, length), "inputTextTokenCount": len(text.split())}
        return {"embedding": self.image(body["inputImage"], length)}


@cache
def _private_key():
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048)
    return key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()).decode()


class VertexServer(_Embedder):
    """Also Google's token service. Only the latest token is accepted."""

    provider = "google-vertex"

    def __init__(self, *, lifetime=3600, **settings):
        super().__init__(**settings)
        self.lifetime, self.issued = lifetime, 0

    def __enter__(self):
        self._folder = TemporaryDirectory()
        self.key_file = Path(self._folder.name, "key.json")
        return super().__enter__()

    def __exit__(self, *_):
        self._folder.cleanup()
        super().__exit__()

    @property
    def token(self):
        return f"dummy-access-token-{self.issued}"

    @property
    def options(self):
        key = {"client_email": "fit@colours.invalid", "token_uri": f"{self.url}/token"}
        self.key_file.write_text(
            json.dumps({"type": "service_account", "private_key": _private_key(), **key})
        )
        return {"endpoint_url": self.url, "project": "colours", "key_file": str(self.key_file)}

    def answer(self, request):
        if request.path == "/token":
            claims = parse_qs(request.body.decode())["assertion"][0].split(".")[1]
            if not json.loads(urlsafe_b64decode(claims + "=="))["scope"].endswith("/cloud-platform"):
                raise Response({"error": "invalid_scope"}, 400)
            self.issued += 1
            return {"access_token": self.token, "expires_in": self.lifetime}
        if (sent := request.headers["Authorization"]) != f"Bearer {self.token}":
            raise Response({"error": {"code": 401, "message": f"Invalid: {sent}"}}, 401)
        route = (
            r"/v1/projects/colours/locations/[\w-]+/publishers/google/models/multimodalembedding@001:predict"
        )
        if not re.fullmatch(route, request.path):
            raise Response({"error": {"code": 404}}, 404)
        (instance,), length = request.json()["instances"], request.json()["parameters"]["dimension"]
        if "text" in instance:
            return {"predictions": [{"textEmbedding": self.text(instance["text"], length)}]}
        return {
            "predictions": [{"imageEmbedding": self.image(instance["image"]["bytesBase64Encoded"], length)}]
        }
