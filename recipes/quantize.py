"""Quantization-aware training with your own `model.fit`, from a run to an int8 file.

    python recipes/quantize.py RUN DATA model.tflite

Expect the file to give the simulated model's answer on 98% of images or more. Plain
`keras-effnet export --precision int8` is usually as accurate: try that first.
"""

import argparse
import os

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

import keras

import keras_effnet as ke
from keras_effnet import recipes

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run")
parser.add_argument("data")
parser.add_argument("out")
parser.add_argument("--steps", type=int, default=60)
arguments = parser.parse_args()

model = ke.quantization_aware(arguments.run, arguments.data)

description = ke.describe(model)
framing = description.architecture.framing
splits = recipes.load_data(arguments.data, framing)
if splits.class_names != description.class_names:
    parser.error("DATA must have the classes that RUN was trained on.")
augment = recipes.Augmentation(size=framing.size, min_area=0.5, lighting=0.1)
batches = recipes.training_batches(splits.train, augment, batch_size=16)

schedule = keras.optimizers.schedules.CosineDecay(1e-4, arguments.steps)
model.compile(keras.optimizers.Adam(schedule), "categorical_crossentropy", metrics=["accuracy"])
model.fit(batches, steps_per_epoch=arguments.steps, shuffle=False)

file = ke.export(model, arguments.out, data=arguments.data)
print(f"Accuracy {file['accuracy']:.1%}; the simulation's answer on {file['agreement']:.1%}.")
