"""Random checkpoints of real architectures, small enough to build in a moment."""

import json
import string

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

TOWER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
MEAN, STD = [0.48, 0.46, 0.41], [0.27, 0.26, 0.28]


def _save(folder, model, processor, **settings):
    model.save_pretrained(folder)
    config = {"image_processor_type": processor, "image_mean": MEAN, "image_std": STD} | settings
    (folder / "preprocessor_config.json").write_text(json.dumps(config))
    return str(folder)


def save_clip(folder, family="CLIP", **tower):
    """`family` is CLIP, Siglip or Siglip2. Its tokens are single characters, and its images 32 px."""
    torch.manual_seed(0)
    tokens = ["<pad>", "<unk>", "<start>", "<end>", *string.ascii_lowercase, *string.digits]
    text = TOWER | {"vocab_size": len(tokens), "max_position_embeddings": 48}
    text |= {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    vision = TOWER | {"patch_size": 8} | ({"num_patches": 16} if family == "Siglip2" else {"image_size": 32})
    config = getattr(transformers, f"{family}Config")(text_config=text | tower, vision_config=vision | tower)
    model = getattr(transformers, f"{family}Model")(config)
    model.logit_scale.data.fill_(3.0)
    tokenizer = Tokenizer(models.BPE({token: n for n, token in enumerate(tokens)}, [], unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<start> $A <end>", special_tokens=[("<start>", 2), ("<end>", 3)]
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", unk_token="<unk>"
    ).save_pretrained(folder)
    sizes = {
        "CLIP": {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}},
        "Siglip": {"size": {"height": 32, "width": 32}},
        "Siglip2": {"patch_size": 8, "max_num_patches": 16},
    }
    return _save(folder, model, f"{family}ImageProcessor", **sizes[family])


def save_vit(folder, **tower):
    torch.manual_seed(0)
    model = transformers.ViTModel(transformers.ViTConfig(**TOWER | tower, image_size=32, patch_size=8))
    return _save(folder, model, "ViTImageProcessor", size={"height": 32, "width": 32})


def save_classifier(folder, labels=20):
    """A ResNet, which also serves as a convolutional encoder."""
    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], num_labels=labels
    )
    model = transformers.ResNetForImageClassification(config)
    return _save(folder, model, "ViTImageProcessor", size={"height": 32, "width": 32})


_SQUARE = {"size": {"height": 32, "width": 32}}
_CROPPED = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
_STAGES = {"depths": [1, 1], "num_heads": [1, 1], "num_query_pool": 1, "masked_unit_attention": [True, False]}
#: The model's settings, its processor, and the processor's settings.
_ARCHITECTURES = {
    "MobileViT": (
        {"image_size": 32, "hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7},
        "MobileViT",
        _CROPPED,
    ),
    "EfficientNet": (
        {"image_size": 32, "width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128},
        "EfficientNet",
        _SQUARE,
    ),
    "Hiera": ({"image_size": [32, 32], "embed_dim": 8, **_STAGES}, "Bit", _CROPPED),
    "PvtV2": ({"image_size": [32, 32], "hidden_sizes": [8, 8, 10, 16], "depths": [1] * 4}, "Pvt", _SQUARE),
}


def save_architecture(folder, family):
    """A classifier whose size or pixels are described in an unusual way."""
    torch.manual_seed(0)
    settings, processor, sizes = _ARCHITECTURES[family]
    config = getattr(transformers, f"{family}Config")(**settings)
    model = getattr(transformers, f"{family}ForImageClassification")(config)
    return _save(folder, model, f"{processor}ImageProcessor", **sizes)
