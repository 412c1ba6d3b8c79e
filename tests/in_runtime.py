"""python in_runtime.py FILE PICTURES.npy: prints a runtime's answers, as an app would get them."""

import json
import sys

import numpy as np

path, pictures = sys.argv[1], np.load(sys.argv[2])
if path.endswith(".tflite"):
    import mediapipe as mp

    options = mp.tasks.vision.ImageClassifierOptions(mp.tasks.BaseOptions(model_asset_path=path))
    with mp.tasks.vision.ImageClassifier.create_from_options(options) as classifier:
        results = [classifier.classify(mp.Image(mp.ImageFormat.SRGB, x)) for x in pictures]
    rows = [{c.category_name: c.score for c in x.classifications[0].categories} for x in results]
else:
    import cv2

    network, rows = cv2.dnn.readNetFromONNX(path), []
    for picture in pictures:
        network.setInput(picture[None].astype("float32"))
        rows.append(network.forward()[0].tolist())
print(json.dumps(rows))
