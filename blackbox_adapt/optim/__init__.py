"""Gradient estimators and update rules. They know nothing of images."""

from .base import Optimiser
from .rgf import Rgf
from .spsa import Spsa, SpsaGc

OPTIMISERS = {"spsa": Spsa, "spsa-gc": SpsaGc, "rgf": Rgf}

__all__ = ["OPTIMISERS", "Optimiser", "Rgf", "Spsa", "SpsaGc"]
