import pytest

from blackbox_adapt import fit, load_provider
from tests.servers import PlainServer, colour_images
from tests.servers.fixtures import loopback_only  # noqa: F401
from tests.toys import write_folder

PRICE = 0.01


class WatchedServer(PlainServer):
    """Calls `on_image` with the count so far, before it answers."""

    on_image = None

    def answer(self, request):
        if self.on_image:
            self.on_image(self.images)
        return super().answer(request)


@pytest.fixture
def server():
    with WatchedServer() as running:
        yield running


@pytest.fixture
def paid(server, tmp_path, monkeypatch):
    """An adapter in `adapter` that pays for every image, and 40 images in `photos`, in the working folder."""
    monkeypatch.chdir(tmp_path)
    provider = load_provider("http", url=server.url, price=PRICE, concurrency=2)
    options = {"method": "none", "encoder": "none", "size": 16, "max_cost": 1}
    adapter = fit(provider, colour_images(4, size=16), out="adapter", **options)
    write_folder(tmp_path / "photos", *(part[:40] for part in colour_images(14, seed=1, size=16)))
    server.images = server.requests = 0
    return adapter
