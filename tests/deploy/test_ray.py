"""`predict --ray` on a real cluster of two nodes, which listens on loopback alone and calls nobody."""

import os
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from blackbox_adapt import BbadaptError, fit, load_provider
from blackbox_adapt.data import Item
from blackbox_adapt.data.listing import Deferred
from blackbox_adapt.deploy import BulkJob
from blackbox_adapt.deploy.ray_map import map_batches
from blackbox_adapt.deploy.ray_session import confined, ray_session
from blackbox_adapt.query.pace import Pacer
from tests.cli.test_commands import run
from tests.deploy.conftest import PRICE
from tests.servers import colour_images
from tests.toys import write_folder

ray, fcntl = pytest.importorskip("ray"), pytest.importorskip("fcntl")
pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="Ray's clusters are for Linux.")


def eventually(condition):
    """The deadline only keeps a broken test from hanging."""
    deadline = time.monotonic() + 120
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return met


@dataclass
class Saboteur:
    """Reads an image. The first time on each node it kills its worker, and on the second node the node."""

    folder: Path
    doomed_node: str
    raylet: int

    def __call__(self, number):
        here = ray.get_runtime_context().get_node_id()
        if not (self.folder / here).exists():
            (self.folder / here).touch()
            eventually(lambda: len(list(self.folder.iterdir())) == 2)
            if here == self.doomed_node:
                os.kill(self.raylet, signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)
        return IMAGES[number]


IMAGES, LABELS = colour_images(100, seed=2, size=16)


@pytest.fixture
def cluster(monkeypatch):
    from ray.cluster_utils import Cluster

    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 300}
    with confined():
        cluster = Cluster(enable_token_auth=False)
        try:
            cluster.add_node(num_cpus=1, include_dashboard=False, no_monitor=True, _system_config=quick)
            cluster.add_node(num_cpus=1)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


def open_sockets(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            yield from process.net_connections()


def test_a_cluster_gives_a_local_runs_rows_under_one_cap_and_outlives_its_workers(
    cluster, paid, server, tmp_path, monkeypatch
):
    (second,) = cluster.worker_nodes
    (killed := tmp_path / "killed").mkdir()
    saboteur = Saboteur(killed, second.node_id, second.all_processes["raylet"][0].process.pid)
    images = [Item(f"image {number}", Deferred(saboteur, number)) for number in range(len(IMAGES))]
    ray.init(cluster.address, log_to_driver=False)

    paced, slot = [], Pacer.slot
    monkeypatch.setattr(Pacer, "slot", lambda pacer, *rest: paced.append(pacer) or slot(pacer, *rest))
    job = BulkJob(paid, images, "ray.csv", top_k=2, rate=100)
    with pytest.raises(BbadaptError, match="max-cost"):
        job.run(max_cost=250 * PRICE, ray=cluster.address)
    assert len(list(killed.iterdir())) == 2
    assert eventually(lambda: sum(node["Alive"] for node in ray.nodes()) == 1)
    assert server.images == job.summary.images_sent == 250
    # Every request passed one rate limit, in this process.
    assert len(paced) >= 250 and len(set(paced)) == 1

    BulkJob(paid, images, "ray.csv", top_k=2).run(ray=cluster.address)
    # Each image was paid for once. The others were checks of the model.
    assert server.images <= 300 + 20
    BulkJob(paid, IMAGES, "alone.csv", top_k=2, fresh=True).run()
    assert Path("ray.csv").read_text() == Path("alone.csv").read_text()

    with Path("photos/sea/sea-2.png").open("rb") as file:
        # This path exists in no other process.
        private = fcntl.fcntl(file, fcntl.F_DUPFD, 900)
    with pytest.raises(BbadaptError, match="worker cannot see /proc/self"):
        BulkJob(paid, f"/proc/self/fd/{private}").run(ray=cluster.address)
    os.close(private)
    with pytest.raises(BbadaptError, match=r"worker failed .*No module named 'absent'"):
        list(map_batches(lambda _: __import__("absent"), [[]], result_bytes=1000))

    # A free local model runs on the workers, each with a cache of its own.
    write_folder(tmp_path / "many", IMAGES, LABELS)
    provider = load_provider("tests.toys:named_colour_provider")
    fit(provider, colour_images(4, size=16), method="none", encoder="none", size=16, out="free")
    Path("many/broken.png").write_bytes(b"no image")
    ray.shutdown()
    on_ray = run("predict", "free", "many", "--ray", cluster.address)
    assert "Answered 300 images. Sent 300 images" in on_ray.stderr and "broken.png" in on_ray.stderr
    alone = run("predict", "free", "many")
    assert "Sent 300 images" in alone.stderr and on_ray.stdout == alone.stdout


def test_a_local_ray_stays_on_loopback_and_ends_with_the_job(monkeypatch):
    # Without a token of its own, Ray would write one into the home folder.
    monkeypatch.setenv("RAY_AUTH_TOKEN", "dummy-token")
    others = set(psutil.Process().children(recursive=True))
    with ray_session("local"):
        processes = set(psutil.Process().children(recursive=True)) - others
        addresses = {end.ip for each in open_sockets(processes) for end in (each.laddr, each.raddr) if end}
        assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
        # It is this process that would ask the clouds' metadata addresses.
        assert "dashboard" not in ray._private.worker.global_worker.node.all_processes
    assert not ray.is_initialized()


@pytest.mark.parametrize("address", ["ray://127.0.0.1:10001", "http://127.0.0.1:8265", "cluster"])
def test_an_address_that_cannot_work_is_refused_at_once(address, paid):
    assert "HOST:PORT" in run("predict", "adapter", "photos", "--ray", address).stderr
