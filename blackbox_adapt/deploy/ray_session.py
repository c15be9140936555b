"""Starting a private Ray, or joining a cluster."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from unittest.mock import patch
from urllib.parse import urlsplit

from ..core.wording import printable
from ..errors import UsageError

_NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_DATA_USAGE_DISABLED": "1"}
_CONNECT_SECONDS = 5


def check_address(address: str) -> None:
    """Ray would retry a wrong one for minutes."""
    if not all(map(find_spec, ("ray", "pyarrow", "pandas"))):
        raise UsageError("--ray needs the `ray` extra: run `pip install 'ray[data]'`.")
    if address in ("local", "auto"):
        return
    try:
        place = urlsplit(f"//{address}")
        if place.path or not (place.hostname and place.port):
            raise ValueError
        socket.create_connection((place.hostname, place.port), _CONNECT_SECONDS).close()
    except ValueError:
        raise UsageError(
            "--ray takes local, auto or the HOST:PORT that `ray start --head` printed. Ray Data does not "
            "work through ray:// or the dashboard, so run this command on one of the cluster's machines."
        ) from None
    except OSError as error:
        raise UsageError(printable(f"No Ray cluster answers at {address} ({error}).")) from None


@contextmanager
def confined() -> Iterator[None]:
    """A Ray that starts in here listens on loopback alone, and calls nobody.

    Even with the dashboard and usage statistics off, Ray starts a server that asks three clouds' metadata
    addresses where it is running. No setting prevents that, and Ray Data does not need the server.
    """
    from ray._private import node, ray_constants

    with (
        patch.dict(os.environ, {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", **_NO_REPORTS}),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Under `uv run`, Ray would copy the working folder, images and all, for its workers.
        patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        patch.object(node.Node, "start_api_server"),
    ):
        yield


@contextmanager
def ray_session(address: str) -> Iterator[None]:
    """`address` is `local`, `auto` or HOST:PORT. A program that has started Ray itself keeps that one."""
    check_address(address)
    import ray

    if ray.is_initialized():
        yield
        return
    with ExitStack() as stack:
        stack.enter_context(confined() if address == "local" else patch.dict(os.environ, _NO_REPORTS))
        stack.callback(ray.shutdown)
        try:
            ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise UsageError(printable(f"Ray could not be used at {address}: {error}")) from error
        yield
