import torch

from blackbox_adapt.encoders import EncoderSpec, load_encoder
from blackbox_adapt.encoders.cache import cached_features
from tests.tiny_models import save_vit
from tests.toys import as_tensor, colour_images


def test_only_new_images_are_described_and_a_damaged_cache_repairs_itself(tmp_path, private_cache):
    encoder, pixels = load_encoder(EncoderSpec(save_vit(tmp_path), "views")), as_tensor(colour_images(2)[0])
    expected, described = encoder.extract(pixels), []
    encoder.register_forward_hook(lambda module, inputs, output: described.append(len(output)))

    def check(rows):
        torch.testing.assert_close(cached_features(encoder, pixels[rows]), expected[rows], atol=0.02, rtol=0)

    check([0, 1, 2, 3])
    check([5, 3, 4, 0])
    next(private_cache.glob("derived/features-*/cache.db")).write_bytes(b"damaged" * 1000)
    for _ in range(2):
        check([0])
    assert described == [4, 2, 1]
