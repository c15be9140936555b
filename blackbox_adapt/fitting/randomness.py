"""Random draws that depend on the seed alone, so that a resumed fit asks for the same images."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def generator(*key: object, device: torch.device | str = "cpu") -> torch.Generator:
    seed = int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:7])
    return torch.Generator(device).manual_seed(seed)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """A context in which torch's global generator is seeded, and after which it is as the caller left it."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
