"""Servers for the `http` provider."""

import re
from base64 import b64decode
from email import message_from_bytes

from tests.servers.base import KEY, Response, Server, decode
from tests.servers.model import LABELS, confidences, probabilities, ranked

_BAD_IMAGE = {"error": "not an image"}


def _image(file):
    return decode(file, Response(_BAD_IMAGE, 400))


def _listed(pairs):
    return [{"label": label, "score": score} for label, score in pairs]


class PlainServer(Server):
    """One image as the body; `{label, score}` back, cut to `top_k` and rounded to `digits` if asked."""

    def __init__(self, *, top_k=None, digits=12, label_only=False, **settings):
        super().__init__(**settings)
        self.top_k, self.digits, self.label_only = top_k, digits, label_only

    def answer(self, request):
        pairs = ranked(probabilities(_image(request.body)).round(self.digits))[: self.top_k]
        return [pairs[0][0]] if self.label_only else _listed(pairs)


class CannedServer(Server):
    """Gives `reply` to any request."""

    def __init__(self, reply, **settings):
        super().__init__(**settings)
        self.reply = reply

    def answer(self, request):
        return self.reply


def _require(request, header, value):
    if request.headers[header] != value:
        raise Response({"error": "invalid credentials"}, 401)


def _limit(size, most):
    if size > most:
        raise Response({"error": "too large"}, 413)


class RecipeServer(Server):
    """The services that docs/providers.md has recipes for, told apart by their routes."""

    def count(self, request):
        return max(1, len(re.findall(rb'"(?:b64|base64)"', request.body)))

    def answer(self, request):
        routes = {
            r"/": self._hugging_face,
            r"/predictions/[\w-]+": self._torchserve,
            r"/v1/models/[\w-]+(/versions/\d+)?:predict": self._tensorflow,
            r"/customvision/v3\.1/prediction/[\w-]+/classify/iterations/[\w-]+/image(/nostore)?": self._azure,
            r"/v2/users/[\w-]+/apps/[\w-]+/models/[\w-]+(/versions/\w+)?/outputs": self._clarifai,
        }
        for route, service in routes.items():
            if re.fullmatch(route, request.path):
                return service(request)
        return Response({"error": "no such route"}, 404)

    def _hugging_face(self, request):
        _require(request, "Authorization", f"Bearer {KEY}")
        image, parameters = _image(b64decode(request.json()["inputs"])), request.json().get("parameters", {})
        if texts := parameters.get("candidate_labels"):
            template = parameters.get("hypothesis_template", "This is a photo of {}.")
            return _listed(ranked(probabilities(image, [template.format(text) for text in texts]), texts))
        return _listed(ranked(probabilities(image))[: parameters.get("top_k", 5)])

    def _torchserve(self, request):
        _require(request, "Authorization", f"Bearer {KEY}")
        _limit(len(request.body), 6_553_500)
        return dict(
            ranked(probabilities(decode(request.body, Response({"message": "Prediction failed"}, 503))))[:5]
        )

    def _tensorflow(self, request):
        images = [_image(b64decode(instance["b64"])) for instance in request.json()["instances"]]
        return {"predictions": [probabilities(image).tolist() for image in images]}

    def _azure(self, request):
        _require(request, "Prediction-Key", KEY)
        form = message_from_bytes(
            f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode() + request.body
        )
        files = {part.get_param("name", header="Content-Disposition"): part for part in form.get_payload()}
        file = files["imageData"].get_payload(decode=True)
        _limit(len(file), 4 * 2**20)
        tags = [
            {"probability": score, "tagId": str(LABELS.index(label)), "tagName": label}
            for label, score in ranked(probabilities(_image(file)))
        ]
        return {"id": "1", "project": "2", "iteration": "iteration-7", "predictions": tags}

    def _clarifai(self, request):
        _require(request, "Authorization", f"Key {KEY}")
        body = request.json()
        _limit(len(body["inputs"]), 128)
        most = body.get("model", {}).get("output_info", {}).get("output_config", {}).get("max_concepts", 5)
        ok = {"code": 10000, "description": "Ok"}
        outputs = []
        for item in body["inputs"]:
            pairs = ranked(confidences(_image(b64decode(item["data"]["image"]["base64"]))))[:most]
            concepts = [{"id": label, "name": label, "value": score} for label, score in pairs]
            outputs.append(
                {"status": ok, "model": {"model_version": {"id": "aa7f"}}, "data": {"concepts": concepts}}
            )
        return {"status": ok, "outputs": outputs}
