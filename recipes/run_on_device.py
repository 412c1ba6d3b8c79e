"""python run_on_device.py MODEL.tflite PHOTO: needs only ai-edge-litert and Pillow."""

import json, sys, timeit, zipfile, numpy  # noqa: E401, I001
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageOps

# fmt: off
inside, model = zipfile.ZipFile(sys.argv[1]), Interpreter(sys.argv[1], num_threads=2).get_signature_runner()
labels, frame = inside.read("labels.txt").decode().splitlines(), json.loads(inside.read("preprocessing.json"))
photo, side = ImageOps.exif_transpose(Image.open(sys.argv[2])).convert("RGB"), int(frame["size"] / frame["crop"] + 1e-6)
photo, edge = ImageOps.fit(photo, (side, side), Image.Resampling[frame["interpolation"].upper()]), (side - frame["size"]) // 2
pixels = numpy.array(photo, model.get_input_details()["image"]["dtype"])[None, edge : edge + frame["size"], edge : edge + frame["size"]]
scores = model(image=pixels)["probabilities"][0]
print(f"{labels[scores.argmax()]} {scores.max():.3f}, {timeit.timeit(lambda: model(image=pixels), number=50) * 20:.1f} ms")
