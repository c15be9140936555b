"""Fit, save, reload and use an adapter, on the handwritten digits that scikit-learn ships.

python examples/fit_from_python.py [--model NAME] [--encoder NAME] [--out DIR]
"""

import argparse
from pathlib import Path

from sklearn.datasets import load_digits

from blackbox_adapt import Adapter, fit, load_provider

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="microsoft/resnet-50", help="The classifier that is only called.")
parser.add_argument("--encoder", default="facebook/dinov2-small", help="The local model.")
parser.add_argument("--out", type=Path, default=Path("runs/from-python"))
arguments = parser.parse_args()

provider = load_provider("local-hf", model=arguments.model)
# In place of "demo", give a folder of class folders, a CSV file of paths and labels, or (images, labels).
adapter = fit(provider, "demo", shots=8, encoder=arguments.encoder, budget=400, out=arguments.out)
print(f"Test accuracy: {adapter.results['accuracy']:.1%}, for {adapter.results['images_sent']} images sent")
print(f"Report: {arguments.out / 'report.html'}")

# A saved adapter knows its provider. It takes paths, PIL images and arrays.
images = (load_digits().images[-3:] * 255 / 16).round().astype("uint8")
for prediction in Adapter.load(arguments.out).predict(list(images)):
    print(f"{prediction.name}: {prediction.label} ({prediction.confidence:.0%})")
