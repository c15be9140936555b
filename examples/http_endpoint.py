"""Adapt a model behind an HTTP endpoint. This script serves one itself, on the loopback interface.

The model knows nothing of digits: it tells which 8 of an image's 16 regions are brightest.

    python examples/http_endpoint.py [--out DIR]
"""

import argparse
import io
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image

from blackbox_adapt import fit, load_provider


class Model(BaseHTTPRequestHandler):
    """What the `http` provider expects by default: one PNG in, a JSON list of {label, score} out."""

    def do_POST(self) -> None:
        image = Image.open(io.BytesIO(self.rfile.read(int(self.headers["Content-Length"]))))
        weights = np.exp(np.asarray(image.convert("L").resize((4, 4), Image.Resampling.BOX)).ravel() / 64)
        reply = [
            {"label": f"region {n}", "score": weights[n] / weights.sum()} for n in weights.argsort()[-8:]
        ]
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: object) -> None:
        pass


@contextmanager
def serving() -> Iterator[str]:
    """The model's URL, on a free port."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/classify"
        finally:
            server.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--out", help="A folder for the adapter and its report.")
    out = parser.parse_args().out
    with serving() as url:
        # With a price, max_cost limits everything that the fit sends.
        provider = load_provider("http", url=url, price=0.001)
        adapter = fit(provider, "demo", shots=8, encoder="pca", size=32, max_cost=0.75, rate=500, out=out)
    print(f"Test accuracy: {adapter.results['accuracy']:.1%}, for ${adapter.results['cost_usd']:.2f}")


if __name__ == "__main__":
    main()
