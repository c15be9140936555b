"""The two towers of a CLIP-family checkpoint, with text embeddings cached on disk."""

import hashlib
import math
from collections.abc import Sequence

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

from blackbox_adapt.core.paths import cache_dir, write_atomically
from blackbox_adapt.core.pretrained import Checkpoint
from blackbox_adapt.errors import UsageError

from .local_options import LocalOptions
from .local_runner import Runner, Tower

_TEXT_BATCH = 16


class ClipModel:
    def __init__(self, options: LocalOptions) -> None:
        self._checkpoint = Checkpoint.find(options.model, options.revision)
        config = self._checkpoint.config
        if not (hasattr(config, "text_config") and hasattr(config, "vision_config")):
            raise UsageError(f"{options.model} is not a CLIP-family model. For a classifier use local-hf.")
        self._model = model = self._checkpoint.load_model(AutoModel)
        self._scale = float(model.logit_scale.exp())
        self._bias = float(getattr(model, "logit_bias", 0.0))
        # SigLIP 2's variable-resolution models have no image size, and take patches.
        vision = config.vision_config
        self._patch = vision.patch_size if config.model_type == "siglip2" else None
        side = self._patch and self._patch * math.isqrt(vision.num_patches)
        parts = [part for name, part in model.named_children() if name.startswith("vis")]
        tower = Tower(parts, self._embed_images)
        self.runner = Runner(tower, self._checkpoint.model_input(side), self._checkpoint, options)

    def logits(self, pixels: Tensor, texts: Tensor) -> Tensor:
        return F.normalize(self.runner(pixels)) @ texts.T * self._scale + self._bias

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        path = (
            cache_dir() / "derived" / f"texts-1-{self._checkpoint.revision}-{self.runner.dtype}.safetensors"
        )
        try:
            known = safetensors.torch.load(path.read_bytes())
        except (FileNotFoundError, safetensors.SafetensorError):
            known = {}
        keys = {text: hashlib.sha256(text.encode()).hexdigest()[:32] for text in texts}
        if new := [text for text, key in keys.items() if key not in known]:
            known |= {keys[text]: row.clone() for text, row in zip(new, self._encode(new), strict=True)}
            write_atomically(path, safetensors.torch.save(known))
        return torch.stack([known[keys[text]] for text in texts]).to(self.runner.device)

    @torch.no_grad()
    def _encode(self, texts: list[str]) -> Tensor:
        tokenizer = self._checkpoint.load(AutoTokenizer)
        config = self._checkpoint.config
        tower = nn.ModuleList(part for name, part in self._model.named_children() if name.startswith("text"))
        tower.to(self.runner.device, self.runner.dtype)
        # SigLIP reads its last position, and was trained on lower case padded in full and unmasked.
        siglip = config.model_type.startswith("siglip")
        rows = []
        for start in range(0, len(texts), _TEXT_BATCH):
            tokens = tokenizer(
                [text.lower() if siglip else text for text in texts[start : start + _TEXT_BATCH]],
                padding="max_length" if siglip else True,
                truncation=True,
                max_length=config.text_config.max_position_embeddings,
                return_attention_mask=not siglip,
                return_token_type_ids=False,
                return_tensors="pt",
            )
            rows.append(self._model.get_text_features(**tokens.to(self.runner.device)).pooler_output)
        tower.cpu()  # Its memory on a GPU is better spent on images.
        return F.normalize(torch.cat(rows).float()).cpu()

    def _embed_images(self, images: Tensor) -> Tensor:
        if self._patch is None:
            return self._model.get_image_features(pixel_values=images).pooler_output
        count, grid = len(images), images.shape[-1] // self._patch
        patches = images.reshape(count, 3, grid, self._patch, grid, self._patch).permute(0, 2, 4, 3, 5, 1)
        return self._model.get_image_features(
            pixel_values=patches.reshape(count, grid * grid, -1),
            pixel_attention_mask=torch.ones(count, grid * grid, dtype=torch.int32, device=images.device),
            spatial_shapes=torch.tensor([[grid, grid]] * count),
        ).pooler_output
