"""Real model servers, each installed on first use in an environment of its own."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import platformdirs
import pytest
import requests
from filelock import FileLock

VERSIONS = {"mlserver": "1.7.1", "kserve": "0.21.0", "triton": "0.7.0", "infinity": "0.0.78"}
_PACKAGES = {
    # NVIDIA's wheel holds the whole server.
    "triton": ["nvidia-pytriton", "pillow"],
    "infinity": [
        "infinity-emb[server,torch]",
        f"torch=={version('torch').partition('+')[0]}",
        "aiohttp",
        "pillow",
        "protobuf",
        "sentencepiece",
    ],
}


@cache
def _python(package):
    """They need older releases of protobuf or transformers, so they cannot share the tests' environment."""
    home = platformdirs.user_cache_path("bbadapt-test-servers", ensure_exists=True)
    folder = home / f"{package}-{VERSIONS[package]}"
    python = folder / "bin" / "python"
    with FileLock(f"{folder}.lock"):
        if not ((folder / "ready").exists() and python.exists()):
            # The pip that comes with Python 3.11 cannot resolve MLServer's dependencies.
            subprocess.run([sys.executable, "-m", "venv", "--clear", "--upgrade-deps", folder], check=True)
            pip = [sys.executable, "-m", "uv", "pip"] if find_spec("uv") else [python, "-m", "pip"]
            target = ["--python", python] if find_spec("uv") else []
            name, *others = _PACKAGES.get(package, [package])
            install = [*pip, "install", "--quiet", *target, f"{name}=={VERSIONS[package]}", *others]
            subprocess.run(install, check=True, timeout=900)
            (folder / "ready").touch()
    return python


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def real_server(package):
    """The base URL of `package` serving the model `colours`, or for Infinity, SigLIP."""
    port = _free_port()
    url = f"http://127.0.0.1:{port}"
    ready = "/health" if package == "infinity" else "/v2/models/colours/ready"
    script = Path(__file__).with_name(f"run_{package}.py")
    command = [_python(package), script, str(port), str(_free_port())]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        try:
            if not _becomes_ready(process, url + ready):
                pytest.fail(f"{package} did not start:\n{Path(log.name).read_text()[-3000:]}")
            yield url
        finally:
            # Only a Triton that is asked to stop frees its shared memory.
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()
            process.wait()


def _becomes_ready(process, url):
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(requests.RequestException):
            if requests.get(url, timeout=2).ok:
                return True
        time.sleep(0.1)
    return False
