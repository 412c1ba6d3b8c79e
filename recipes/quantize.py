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
from keras_effnet.data.augmentation import Augmentation
from keras_effnet.data.pipeline import training_batches
from keras_effnet.data.sources import list_data
from keras_effnet.data.splits import load_splits

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run")
parser.add_argument("data")
parser.add_argument("out")
parser.add_argument("--steps", type=int, default=60)
arguments = parser.parse_args()

model = ke.quantization_aware(arguments.run, arguments.data)

description = ke.describe(model)
framing = description.architecture.framing
splits = load_splits(list_data(arguments.data), framing)
if splits.class_names != description.class_names:
    parser.error("DATA must have the classes that RUN was trained on.")
augment = Augmentation(size=framing.size, min_area=0.5, lighting=0.1, flip=False)
batches = training_batches(splits.train, len(splits.class_names), augment, batch_size=16, seed=0)

schedule = keras.optimizers.schedules.CosineDecay(1e-4, arguments.steps)
model.compile(keras.optimizers.Adam(schedule), "categorical_crossentropy", metrics=["accuracy"])
model.fit(batches, steps_per_epoch=arguments.steps, shuffle=False)

file = ke.export(model, arguments.out, data=arguments.data)
print(f"Accuracy {file['accuracy']:.1%}; the simulation's answer on {file['agreement']:.1%}.")
