"""Frozen local models that describe an image."""

from .backbone import PretrainedEncoder
from .base import Encoder, EncoderSpec
from .learned import PcaEncoder, ScratchEncoder

__all__ = ["Encoder", "EncoderSpec", "load_encoder"]


def load_encoder(spec: EncoderSpec) -> Encoder:
    kinds = {"none": Encoder, "pca": PcaEncoder, "scratch": ScratchEncoder}
    return kinds.get(spec.name, PretrainedEncoder)(spec).eval().requires_grad_(False)
