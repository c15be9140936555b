"""Text vectors that a service is paid for once, and that are kept for as long as its model stays the same."""

from __future__ import annotations

import hashlib
import json
import logging
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import safetensors
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from blackbox_adapt.core.paths import cache_dir, write_atomically
from blackbox_adapt.core.pretrained import same_but_for_rounding
from blackbox_adapt.errors import UsageError
from blackbox_adapt.provider import Errand

if TYPE_CHECKING:
    from .embedder import Embedder

#: Its vector stands for the model. It is shorter than any class's text, so a batch pads it.
_WITNESS = "a"
#: For this many seconds after the witness was embedded, the model is taken to be the same.
TRUSTED_FOR = 600
#: Seconds of waiting that deserve a word.
_NOTICEABLE = 5


class HostedTexts:
    """The vectors of `texts`. Each is stored beside the witness of the model that made it."""

    def __init__(self, service: Embedder, texts: Sequence[str]) -> None:
        self._service, self._texts = service, texts
        identity = {key: value for key, value in service.info.identity.items() if key != "texts"}
        self._folder = cache_dir() / "derived" / f"texts-{_digest(json.dumps(identity, sort_keys=True))}"
        self._witness_file = self._folder / "witness"
        self._witness: Tensor | None = None
        self._known: dict[str, Tensor] = {}
        self._announced = False

    def errands(self, fresh: bool) -> list[Errand]:
        """If the witness shows another model, the next list has the texts that were stored."""
        if not fresh and len(self._known) == len(self._texts):
            return []
        if fresh:
            self._witness, self._known = None, {}
        witness = self._read("witness").get("vector") if self._witness is None else self._witness
        known = self._known | self._stored(witness)
        missing = [text for text in self._texts if text not in known]
        errands = []
        if self._witness is None and (fresh or missing or self._witness_is_old()):
            errands.append(self._errand(self._embed_witness, [_WITNESS]))
        else:
            self._witness, self._known = witness, known
        size = self._service.texts_at_once
        # Once, the witness goes along with longer texts, to show whether they change its vector.
        missing = [_WITNESS] * (size > 1 and bool(missing) and not known) + missing
        batches = (missing[start : start + size] for start in range(0, len(missing), size))
        return errands + [self._errand(self._embed, batch) for batch in batches]

    def vectors(self) -> Tensor:
        """One of unit length for each text, once no errand is left."""
        return torch.stack([self._known[text] for text in self._texts])

    def distrust(self) -> None:
        """Have the next run check the model, however recently one did."""
        with suppress(FileNotFoundError):
            os.utime(self._witness_file, (0, 0))

    def _errand(self, run: Callable[[list[str]], float | None], texts: list[str]) -> Errand:
        return Errand(partial(run, texts), self._service.text_cost(texts))

    def _embed_witness(self, texts: list[str]) -> float | None:
        (vector,), cost = self._ask(texts)
        stored = self._read("witness").get("vector")
        self._witness = stored if stored is not None and _alike(vector, stored) else vector
        self._write("witness", vector=self._witness)
        return cost

    def _embed(self, texts: list[str]) -> float | None:
        self._announce()
        vectors, cost = self._ask(texts)
        assert self._witness is not None
        if texts[0] == _WITNESS and not _alike(vectors[0], self._witness):
            raise UsageError(
                f"{self._service.info.host} gives a text another vector when it is sent with other texts, so "
                "its scores would mean nothing. Servers do that to SigLIP by padding texts wrongly. "
                "Embed the texts on this machine with -o text_model=CHECKPOINT."
            )
        for text, vector in zip(texts, vectors, strict=True):
            if text in self._texts:
                self._write(_digest(text), vector=vector, witness=self._witness)
                self._known[text] = vector
        return cost

    def _announce(self) -> None:
        """No image moves meanwhile, so a fit would seem to be stuck."""
        count, rate = len(self._texts) - len(self._known), self._service.info.rate
        if not self._announced and rate and count / self._service.texts_at_once / rate > _NOTICEABLE:
            logging.getLogger("blackbox_adapt").warning(
                "Embedding %d texts before the first image. They are cached for later runs.", count
            )
        self._announced = True

    def _ask(self, texts: list[str]) -> tuple[Tensor, float | None]:
        vectors, cost = self._service.embed_texts(texts)
        matrix = self._service.matrix(vectors, len(texts))
        if not (matrix.isfinite().all() and matrix.any(1).all()):
            raise UsageError(f"{self._service.info.host} gave a text a vector of zeros or NaN.")
        return F.normalize(matrix), cost

    def _stored(self, witness: Tensor | None) -> dict[str, Tensor]:
        if witness is None:
            return {}
        files = {text: self._read(_digest(text)) for text in self._texts if text not in self._known}
        return {
            text: file["vector"] for text, file in files.items() if file and file["witness"].equal(witness)
        }

    def _witness_is_old(self) -> bool:
        return abs(time.time() - self._witness_file.stat().st_mtime) > TRUSTED_FOR

    def _read(self, name: str) -> dict[str, Tensor]:
        try:
            return safetensors.torch.load((self._folder / name).read_bytes())
        except (FileNotFoundError, safetensors.SafetensorError):
            return {}

    def _write(self, name: str, **tensors: Tensor) -> None:
        content = safetensors.torch.save({key: tensor.clone() for key, tensor in tensors.items()})
        write_atomically(self._folder / name, content)


def _alike(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and same_but_for_rounding(one[None], other[None])


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
