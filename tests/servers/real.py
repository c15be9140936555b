"""Real MLServer and KServe, each installed on first use in an environment of its own."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import platformdirs
import pytest
import requests
from filelock import FileLock

VERSIONS = {"mlserver": "1.7.1", "kserve": "0.21.0"}


@cache
def _python(package):
    """They need an older protobuf than the Google SDK, so they cannot share the tests' environment."""
    home = platformdirs.user_cache_path("bbadapt-test-servers", ensure_exists=True)
    folder = home / f"{package}-{VERSIONS[package]}"
    python = folder / "bin" / "python"
    with FileLock(f"{folder}.lock"):
        if not ((folder / "ready").exists() and python.exists()):
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            pip = [sys.executable, "-m", "uv", "pip"] if find_spec("uv") else [python, "-m", "pip"]
            target = ["--python", python] if find_spec("uv") else []
            install = [*pip, "install", "--quiet", *target, f"{package}=={VERSIONS[package]}"]
            subprocess.run(install, check=True, timeout=900)
            (folder / "ready").touch()
    return python


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def real_server(package):
    """The base URL of `package` serving the model `colours`."""
    port = _free_port()
    url = f"http://127.0.0.1:{port}"
    script = Path(__file__).with_name(f"run_{package}.py")
    command = [_python(package), script, str(port), str(_free_port())]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        try:
            if not _becomes_ready(process, url):
                pytest.fail(f"{package} did not start:\n{Path(log.name).read_text()[-3000:]}")
            yield url
        finally:
            process.kill()
            process.wait()


def _becomes_ready(process, url):
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(requests.RequestException):
            if requests.get(f"{url}/v2/models/colours/ready", timeout=2).ok:
                return True
        time.sleep(0.1)
    return False
