"""The text tower of a CLIP-family checkpoint, with its vectors cached on disk."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoTokenizer

from blackbox_adapt.core.paths import cache_dir, write_atomically
from blackbox_adapt.core.pretrained import Checkpoint
from blackbox_adapt.errors import UsageError

from .texts import note, require_distinct

_BATCH = 16


def find_clip(name: str, revision: str | None = None) -> Checkpoint:
    checkpoint = Checkpoint.find(name, revision)
    if not (hasattr(checkpoint.config, "text_config") and hasattr(checkpoint.config, "vision_config")):
        raise UsageError(f"{name} is not a CLIP-family model. For a classifier use local-hf.")
    return checkpoint


class LocalTexts:
    """`model` is called for the whole CLIP model only if a text is new."""

    def __init__(
        self, checkpoint: Checkpoint, model: Callable[[], Any], device: torch.device, dtype: torch.dtype
    ) -> None:
        self._checkpoint, self._model, self._device, self._dtype = checkpoint, model, device, dtype
        self._context = checkpoint.config.text_config.max_position_embeddings
        # SigLIP reads its last position, and was trained on lower case padded in full and unmasked.
        self._siglip = checkpoint.config.model_type.startswith("siglip")
        #: How texts become tokens, for a deployment that must do the same.
        self.tokenising = {
            "lower_case": self._siglip,
            "padding": "max_length" if self._siglip else "longest",
            "max_length": self._context,
        }

    def embed(self, texts: Sequence[str]) -> Tensor:
        path = cache_dir() / "derived" / f"texts-1-{self._checkpoint.revision}-{self._dtype}.safetensors"
        try:
            known = safetensors.torch.load(path.read_bytes())
        except (FileNotFoundError, safetensors.SafetensorError):
            known = {}
        keys = {text: hashlib.sha256(text.encode()).hexdigest()[:32] for text in texts}
        if new := [text for text, key in keys.items() if key not in known]:
            known |= {keys[text]: row.clone() for text, row in zip(new, self._encode(new), strict=True)}
            write_atomically(path, safetensors.torch.save(known))
        return torch.stack([known[keys[text]] for text in texts]).to(self._device)

    def check(self, texts: Mapping[str, str]) -> None:
        """Refuse classes whose texts become the same tokens, and note those that lose some."""
        names, wording = list(texts), list(texts.values())
        whole = self._tokens(wording, verbose=False)["input_ids"]
        read = self._tokens(wording, truncation=True, max_length=self._context)["input_ids"]
        cut = [name for name, tokens in zip(names, whole, strict=True) if len(tokens) > self._context]
        unknown = self._tokenizer.unk_token_id
        # CLIP's tokenizer uses its end mark for unknown tokens too.
        foreign = [name for name, tokens in zip(names, read, strict=True) if unknown in tokens[:-1]]
        causes = [f"It reads only the first {self._context} tokens of a text."] * bool(cut)
        causes += ["Its tokenizer does not know some of the characters."] * bool(foreign)
        require_distinct(
            dict(zip(names, map(tuple, read), strict=True)),
            " ".join(causes) or "Its tokenizer ignores what differs, such as case or punctuation.",
        )
        note(cut, f"is cut short: the model reads only its first {self._context} tokens")
        note(foreign, "has characters that the model's tokenizer does not know")

    @cached_property
    def _tokenizer(self) -> Any:
        return self._checkpoint.load(AutoTokenizer)

    def _tokens(self, texts: Sequence[str], **settings: Any) -> Any:
        cased = [text.lower() if self._siglip else text for text in texts]
        return self._tokenizer(cased, return_token_type_ids=False, **settings)

    @torch.no_grad()
    def _encode(self, texts: list[str]) -> Tensor:
        model = self._model()
        tower = nn.ModuleList(part for name, part in model.named_children() if name.startswith("text"))
        tower.to(self._device, self._dtype)
        rows = []
        for start in range(0, len(texts), _BATCH):
            tokens = self._tokens(
                texts[start : start + _BATCH],
                padding=self.tokenising["padding"],
                truncation=True,
                max_length=self._context,
                return_attention_mask=not self._siglip,
                return_tensors="pt",
            )
            rows.append(model.get_text_features(**tokens.to(self._device)).pooler_output)
        tower.cpu()  # Its memory on a GPU is better spent on images.
        return F.normalize(torch.cat(rows).float()).cpu()
