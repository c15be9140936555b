"""Servers on 127.0.0.1 that speak the providers' wire formats and score the pixels they are sent.

with PlainServer(faults=Faults(share=0.2)) as server:
    fit(load_provider("http", **server.options), colour_images(8), ...)
    assert server.images == ...
"""

from .aws import RekognitionServer, SageMakerServer, dummy_aws_environment
from .base import KEY, Faults, Response, Server
from .chat import ChatServer
from .google_vision import GoogleServer
from .model import LABELS, colour_images
from .web import CannedServer, PlainServer, RecipeServer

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
