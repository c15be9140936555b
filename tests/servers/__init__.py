"""Servers on 127.0.0.1 that speak the providers' wire formats and score the pixels they are sent.

with PlainServer(faults=Faults(share=0.2)) as server:
    fit(load_provider("http", **server.options), colour_images(8), ...)
    assert server.images == ...
"""

from tests.servers.aws import RekognitionServer, SageMakerServer, dummy_aws_environment
from tests.servers.base import KEY, Faults, Response, Server
from tests.servers.chat import ChatServer
from tests.servers.google_vision import GoogleServer
from tests.servers.model import LABELS, colour_images
from tests.servers.web import CannedServer, PlainServer, RecipeServer

__all__ = [
    "KEY",
    "LABELS",
    "CannedServer",
    "ChatServer",
    "Faults",
    "GoogleServer",
    "PlainServer",
    "RecipeServer",
    "RekognitionServer",
    "Response",
    "SageMakerServer",
    "Server",
    "colour_images",
    "dummy_aws_environment",
]
