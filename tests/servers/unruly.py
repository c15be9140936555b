"""A service that can be made to misbehave in every way that a real one has been seen to."""

import time
from base64 import b64decode
from collections import deque

import numpy as np

from tests.servers.base import Response, Server, decode
from tests.servers.model import LABELS, probabilities, ranked

#: Faults that this server adds to those of `Faults`.
ODD_REPLIES = {
    "loading": Response("Model is loading"),
    "cut": Response(b'[{"label": "red", "sco'),
    "nan": Response(b'[{"label": "red", "score": NaN}]'),
    "cold": Response(b"upstream connect error or disconnect/reset before headers", 503),
}


class UnrulyServer(Server):
    """Change its attributes while it runs. `scored` counts the images that got scores, as a bill would."""

    def __init__(self, *, batch=1, top_k=None, label_only=False, noise=0.0, limit=None, **settings):
        super().__init__(**settings)
        self.batch, self.top_k, self.label_only = batch, top_k, label_only
        #: The relative spread of each score, and the images that it takes in any second.
        self.noise, self.limit = noise, limit
        #: Another model behind the same labels; other names for them; batches answered back to front.
        self.swapped, self.rename, self.reverses = False, str, False
        #: The reply to every request, if not None.
        self.stuck = None
        self.scored = self.throttled = 0
        #: Called with `scored` as it grows.
        self.on_scored = lambda scored: None
        self._failing, self._admitted = {}, deque()
        self._noise = np.random.default_rng(self.faults.seed)

    @property
    def options(self):
        if self.batch == 1:
            return {"url": self.url}
        return {"url": self.url, "body": '{"images": ["{image}"]}', "results_path": "@", "batch": self.batch}

    def always_fail(self, image, status):
        self._failing[np.asarray(image).tobytes()] = status

    def count(self, request):
        return 1 if self.batch == 1 else len(request.json()["images"])

    def failure(self, status):
        return ODD_REPLIES.get(status) or super().failure(status)

    def answer(self, request):
        if self.stuck is not None:
            return self.stuck
        files = [request.body] if self.batch == 1 else map(b64decode, request.json()["images"])
        images = [decode(file, Response({"error": "not an image"}, 400)) for file in files]
        self._admit(len(images))
        for image in images:
            if status := self._failing.get(image.tobytes()):
                raise Response({"error": "content_filter" if status == 400 else "crashed"}, status)
        results = [self._result(image) for image in images]
        with self._lock:
            self.scored += len(images)
            self.on_scored(self.scored)
        return results[0] if self.batch == 1 else results[:: -1 if self.reverses else 1]

    def _admit(self, images):
        with self._lock:
            now = time.monotonic()
            while self._admitted and self._admitted[0] < now - 1:
                self._admitted.popleft()
            if self.limit and len(self._admitted) + images > self.limit:
                self.throttled += images
                raise Response({"error": "slow down"}, 429)
            self._admitted.extend([now] * images)

    def _result(self, image):
        scores = probabilities(np.roll(image, self.swapped, 2))
        with self._lock:
            scores = (scores * self._noise.normal(1, self.noise, len(scores))).clip(0, 1)
        pairs = ranked(scores, list(map(self.rename, LABELS)))[: self.top_k]
        return (
            [pairs[0][0]] if self.label_only else [{"label": name, "score": score} for name, score in pairs]
        )
