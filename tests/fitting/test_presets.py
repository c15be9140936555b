import pytest

from blackbox_adapt import fit, plan_fit
from tests.toys import colour_images, colour_provider


@pytest.mark.parametrize(("method", "warns"), [("bar", True), ("vp", False), ("blackvip", False)])
def test_a_dry_run_warns_of_perturbations_that_round_away(method, warns):
    provider = colour_provider()
    notes = plan_fit(provider, colour_images(4), method=method, preset="eurosat", encoder="pca").notes
    assert any("round away" in note for note in notes) == warns
    assert not provider.sent


def test_the_share_of_the_published_run_is_of_what_its_epochs_send():
    options = {"method": "vp", "preset": "eurosat", "budget": 10**7}
    whole = plan_fit(colour_provider(), colour_images(50), **options).notes[-1]
    assert "5,000 epochs, which would send 6,400,000 images" in whole and "buys 100% of that" in whole
    results = fit(colour_provider(), colour_images(4), settings={"epochs": 2}, **options).results
    assert results["images_used"] - 2 * 12 == 600_000 * 0.04 / 100
    assert any("600,000 images" in note and "buys 0.04% of that" in note for note in results["notes"])
