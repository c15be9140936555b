import pytest
import torch

from blackbox_adapt.prompts.steering import CODE_LENGTH, steer


@pytest.mark.parametrize("size", [8, 33, 80])
def test_steering_starts_from_the_untouched_image(size):
    images = torch.rand(1, 3, size, size, generator=torch.Generator().manual_seed(size))
    torch.testing.assert_close(steer(torch.zeros(1, CODE_LENGTH), images), images)
