from pydantic import Field

from blackbox_adapt import Options, Provider, ProviderInfo

SWATCHES = {"red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1), "white": (1, 1, 1)}


class Swatches(Provider):
    """How near an image's mean colour is to four swatches."""

    class Options(Options):
        sharpness: float = Field(8, gt=0, description="How fast a score falls with distance.")

    def __init__(self, options):
        self.sharpness = options.sharpness
        identity = {"provider": "swatches", "sharpness": options.sharpness}
        self.info = ProviderInfo(identity=identity, kind="logits", labels=list(SWATCHES), max_batch=32)

    def predict(self, images):  # uint8, N x H x W x 3
        colours = images.float().mean((1, 2)) / 255
        swatches = colours.new_tensor(list(SWATCHES.values()))
        return -self.sharpness * (colours[:, None] - swatches).square().sum(2)
