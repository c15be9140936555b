"""Google Cloud Vision's REST interface."""

from base64 import b64decode

from tests.servers.base import KEY, Response, Server, decode
from tests.servers.model import confidences, ranked


class GoogleServer(Server):
    """Like the service, it leaves out what scores under `floor`, however many labels are asked for."""

    provider = "google-vision"

    def __init__(self, *, floor=0.5, **settings):
        super().__init__(**settings)
        self.floor = floor
        #: Error codes for the next images, one each, inside a successful reply; 0 is no error.
        self.item_errors = []

    @property
    def options(self):
        return {"endpoint_url": self.url, "api_key": KEY}

    def count(self, request):
        return len(request.json()["requests"])

    def failure(self, status, message="injected"):
        return Response({"error": {"code": status, "message": message}}, status)

    def answer(self, request):
        if request.path.partition("?")[0] != "/v1/images:annotate":
            raise self.failure(404, "Not found.")
        if request.headers["x-goog-api-key"] != KEY:
            raise self.failure(403, "The request is missing a valid API key.")
        if len(request.body) > 10_000_000 or self.count(request) > 16:
            raise self.failure(400, "Too many images or bytes in a request.")
        return {"responses": [self._annotate(item) for item in request.json()["requests"]]}

    def _annotate(self, item):
        (feature,) = item["features"]
        if feature["type"] not in (4, "LABEL_DETECTION"):
            raise self.failure(400, "Only label detection is served.")
        if self.item_errors and (code := self.item_errors.pop(0)):
            return {"error": {"code": code, "message": "injected"}}
        image = decode(b64decode(item["image"]["content"]), self.failure(400, "Bad image data."))
        labels = [
            {"mid": f"/m/{label}", "description": label, "score": score, "topicality": score}
            for label, score in ranked(confidences(image))[: feature.get("maxResults", 10)]
            if score >= self.floor
        ]
        return {"labelAnnotations": labels} if labels else {}
