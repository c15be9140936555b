"""Classify images with an exported adapter and an HTTP provider, without bbadapt.

It needs only numpy, Pillow, and either onnxruntime or torch.

    bbadapt export ADAPTER --format onnx --out prompt.onnx
    python examples/deploy_export.py prompt.onnx IMAGE... --url http://localhost:8000/classify
"""

import argparse
import io
import json
import urllib.request
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps


def load(path: Path, format: str) -> Callable[..., np.ndarray]:
    if format == "onnx":
        import onnxruntime

        model = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        return lambda **inputs: model.run(None, inputs)[0]
    import torch

    module = torch.export.load(path).module()
    return lambda **inputs: module(*map(torch.from_numpy, inputs.values())).numpy()


def read(path: Path) -> np.ndarray:
    """A batch of one 8-bit image, as bbadapt reads it: upright, with white behind what is transparent."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file).convert("RGBA")
    return np.array(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB"))[None]


def ask(url: str, pixels: np.ndarray) -> dict[str, float]:
    """Your call to the provider. Send PNG: JPEG would change the prompt."""
    png = io.BytesIO()
    Image.fromarray(pixels).save(png, "PNG")
    request = urllib.request.Request(url, png.getvalue(), {"Content-Type": "image/png"})
    with urllib.request.urlopen(request, timeout=60) as response:
        reply = json.load(response)
    return reply if isinstance(reply, dict) else {each["label"]: each["score"] for each in reply}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("export", type=Path, help="The file that `bbadapt export --out` named.")
    parser.add_argument("images", type=Path, nargs="+")
    parser.add_argument("--url", help="The provider, if the adapter calls one.")
    arguments = parser.parse_args()
    about = json.loads(Path(f"{arguments.export}.json").read_bytes())
    if about["labels"] and not arguments.url:
        parser.error("this adapter calls a provider: give its --url")
    preprocessor = load(arguments.export, about["format"])
    readout = load(arguments.export.with_name(about["readout"]), about["format"])
    if route := about["route"]:
        local_head = load(arguments.export.with_name(route["local_head"]), about["format"])

    def classify(images: np.ndarray) -> np.ndarray:
        if route and (probabilities := local_head(images=images)[0]).max() >= route["send_below"]:
            return probabilities
        reply = ask(arguments.url, preprocessor(images=images)[0]) if about["labels"] else {}
        scores = np.array([[reply.get(label, np.nan) for label in about["labels"]]], np.float32)
        # The readout takes the original image, not the prompted one.
        return readout(images=images, scores=scores)[0]

    for path in arguments.images:
        probabilities = classify(read(path))
        print(path, about["classes"][probabilities.argmax()], f"{probabilities.max():.4f}", sep="\t")


if __name__ == "__main__":
    main()
