"""How often Grad-CAM's peak lies on a planted patch, and on the top-left cell of plain photos.

    python benchmarks/gradcam.py MODEL PHOTOS

A patch is one photo at 43% of the side, put anywhere on another that is blurred beyond recognition.
Only scenes count in which the model gives the patch's class.
"""

import os
import sys
from pathlib import Path

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

import numpy as np
from PIL import Image

from keras_effnet.data.sources import list_unlabelled
from keras_effnet.evaluation.classifier import open_classifier
from keras_effnet.evaluation.report.gradcam import GradCam

SCENES = 100
classifier, draws = open_classifier(sys.argv[1]), np.random.default_rng(0)
explainer, size = GradCam(classifier), classifier.framing.size
examples, side = list_unlabelled([Path(sys.argv[2])]), round(0.43 * size)
examples = [examples[row] for row in draws.permutation(len(examples))]


def peak(crop: np.ndarray, label: int) -> np.ndarray:
    return np.array(np.unravel_index(explainer.heat(crop, label).argmax(), (size, size)))


hits, corners, ground = [], [], Image.new("RGB", (8, 8), "gray")
for _, crop, probabilities in classifier.classify(examples, []):
    label, place = probabilities.argmax(), draws.integers(size - side, size=2)
    scene, photo = ground.resize((size, size)), Image.fromarray(crop)
    scene.paste(photo.resize((side, side)), tuple(place[::-1].tolist()))
    ground = photo.resize((8, 8))
    if classifier.run(np.asarray(scene)[None]).argmax() == label:
        inside = peak(np.asarray(scene), label) - place
        hits.append(((inside >= 0) & (inside < side)).all())
        corners.append((peak(crop, label) < 32).all())
    if len(hits) == SCENES:
        break
print(f"Of {len(hits)}: {np.mean(hits):.0%} on the patch, {np.mean(corners):.0%} in the corner")
