"""The example service, under the server that it ships with."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests

EXAMPLE = Path(__file__).parents[2] / "examples" / "web_service.py"


def test_requests_share_one_predictor_and_its_cap(paid, server):
    photos = sorted(Path("photos").rglob("*.png"))
    command = [
        sys.executable,
        EXAMPLE,
        "adapter",
        "--port",
        "0",
        "--max-cost",
        "0.30",
        "--abstain-below",
        "0",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
        try:
            url = re.search(r"http://\S+", service.stdout.readline())[0]

            def post(body):
                return requests.post(f"{url}/predict", body, timeout=60)

            # A path is not an image, and must not be opened.
            assert post(str(photos[0].resolve())).status_code == post(b"").status_code == 422
            with ThreadPoolExecutor(8) as pool:
                replies = dict(zip(photos, pool.map(post, map(Path.read_bytes, photos)), strict=True))
            answered = {photo: reply.json() for photo, reply in replies.items() if reply.ok}
            assert post(next(iter(answered)).read_bytes()).ok
            spending = requests.get(f"{url}/spending", timeout=60).json()
        finally:
            service.kill()
    assert spending == {"images_sent": 30, "calls": 30, "cost_usd": 0.3} and server.images == 30
    assert len(answered) >= 24 and {reply.status_code for reply in replies.values()} == {200, 503}
    assert all(answer["label"] == photo.parent.name for photo, answer in answered.items())
