"""Copies of the pretrained models that an adapter runs, in its folder, for a machine with no model hub.

A copy is loaded as the folder that it is, under its own digest. So an adapter from someone else cannot
pass other weights off as the published ones in a cache, and `adapter.json` is the same with or without it.
"""

from __future__ import annotations

import json
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.paths import staging, write_atomically
from ..core.pretrained import Checkpoint
from ..encoders import Encoder, EncoderSpec, load_encoder
from ..errors import UsageError
from .files import ProviderRecord, damaged
from .reconnect import HARMLESS

if TYPE_CHECKING:
    from .adapter import Adapter

#: For `encoder` and `provider`: the revision that was copied, and the digest of the copy.
_INDEX = Path("bundled", "index.json")


@dataclass(frozen=True)
class Bundle:
    #: By the revision that an adapter names: the folder of its copy, and that folder's digest.
    copies: dict[str | None, tuple[str, str]] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> Bundle:
        if not (index := folder.resolve() / _INDEX).exists():
            return cls()
        try:
            listed = json.loads(index.read_bytes())
            roles = [role for role in ("encoder", "provider") if (index.parent / role).is_dir()]
            return cls({listed[r]["revision"]: (str(index.parent / r), listed[r]["digest"]) for r in roles})
        except (ValueError, KeyError, TypeError):
            raise damaged(folder, f"{_INDEX} does not describe the models beside it") from None

    def encoder(self, spec: EncoderSpec) -> EncoderSpec:
        name, revision = self.copies.get(spec.revision, (spec.name, spec.revision))
        return replace(spec, name=name, revision=revision)

    def load_encoder(self, spec: EncoderSpec) -> Encoder:
        try:
            return load_encoder(self.encoder(spec))
        except UsageError as error:
            if spec.revision in self.copies:
                raise UsageError(
                    f"The adapter's bundled encoder is damaged. Copy it again. {error}"
                ) from error
            raise UsageError(
                f"{error} If this machine cannot get it, run `bbadapt bundle` on the adapter on one that can."
            ) from error

    def provider(self, record: ProviderRecord) -> ProviderRecord:
        if not (runs_a_model(record) and (copy := self.copies.get(record.identity["revision"]))):
            return record
        identity = record.identity | {"model": copy[0], "revision": copy[1]}
        return record.model_copy(update={"identity": identity})


def runs_a_model(record: ProviderRecord) -> bool:
    return record.spec is not None and record.spec.name in HARMLESS and "revision" in record.identity


def bundle_models(adapter: Adapter, folder: Path) -> list[Path]:
    """Replace the models in `folder` by those that `adapter` runs, and return their folders."""
    manifest, wanted = adapter.manifest, {}
    if not adapter.encoder.stored:
        wanted["encoder"] = (
            manifest.encoder.revision,
            adapter.encoder.spec.name,
            adapter.encoder.spec.revision,
        )
    record = manifest.provider
    # Making the provider downloads whatever it needs.
    if record and runs_a_model(record) and adapter.calls_provider and (provider := adapter.connect()):
        identity = provider.info.identity
        wanted["provider"] = record.identity["revision"], identity["model"], identity["revision"]
    models = folder / _INDEX.parent
    if not wanted:
        return []
    with staging(folder) as staged:
        index = {}
        for role, (published, name, revision) in wanted.items():
            _copy_model(_files_of(name, revision), copy := staged / role)
            index[role] = {"revision": published, "digest": Checkpoint.find(str(copy)).revision}
        # Without the index the folders are ignored, so a kill in between leaves a sound adapter.
        (folder / _INDEX).unlink(missing_ok=True)
        models.mkdir(exist_ok=True)
        for role in ("encoder", "provider"):
            shutil.rmtree(models / role, ignore_errors=True)
            if role in index:
                (staged / role).replace(models / role)
        write_atomically(folder / _INDEX, json.dumps(index, indent=1).encode())
    return [models / role for role in index]


def _files_of(name: str, revision: str | None) -> Path:
    from transformers.utils import cached_file

    return Path(cached_file(name, "config.json", revision=revision)).parent


def _copy_model(source: Path, target: Path) -> None:
    """Weights, configuration, vocabulary and licence, and nothing else that training left in a folder."""
    weights = "*.safetensors" if any(source.glob("*.safetensors")) else "pytorch_model*.bin"
    target.mkdir()
    for pattern in (weights, "*.json", "*.txt", "*.model", "LICENSE*"):
        for path in source.glob(pattern):
            shutil.copyfile(path, target / path.name)
