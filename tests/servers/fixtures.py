"""Fixtures for the tests of remote providers."""

import atexit
from contextlib import ExitStack
from functools import cache

import pytest

from blackbox_adapt.query import retry
from tests.servers.aws import dummy_aws_environment
from tests.servers.real import real_server

_RUNNING = ExitStack()


@cache
def real_url(package):
    """They take seconds to start, so each runs from its first use until the tests end."""
    return _RUNNING.enter_context(real_server(package))


atexit.register(_RUNNING.close)


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """Dummy cloud credentials, no proxy, and retries that do not keep a test waiting."""
    dummy_aws_environment(monkeypatch)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(retry, "BACKOFF", retry.Backoff(first=0.01, longest=0.05, attempts_to_connect=6))
