"""Fine-tune EfficientNet-B0 on a folder of photos: the job of `keras-effnet train`, to edit.

    python recipes/finetune.py DATA RUN

Expect the accuracy and time of `train` with its defaults; docs/performance.md has both.
"""

import argparse
import os

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

import keras

from keras_effnet import recipes

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("out")
parser.add_argument("--epochs", type=int)
parser.add_argument("--resume", action="store_true")
arguments = parser.parse_args()

with recipes.open_run(arguments.out, resume=arguments.resume) as run:
    initial = recipes.starting_point(recipes.efficientnet(phi=0), weights="imagenet")
    splits = recipes.load_data(arguments.data, initial, cache=run.folder)
    choices = recipes.Choices(epochs=arguments.epochs)
    settings = recipes.default_settings(initial, splits, choices, run.hardware.replicas)

    model = run.build(initial, splits, settings)
    with run.hardware.strategy.scope():
        loss = keras.losses.CategoricalCrossentropy(label_smoothing=run.settings.label_smoothing)
        model.compile(recipes.optimizer_for(settings), loss)

    run.start().fit(
        run.batches,
        validation_data=run.validation,
        epochs=settings.epochs,
        steps_per_epoch=settings.steps_per_epoch,
        callbacks=run.callbacks,
        verbose=0,
    )
    print(run.save()["metrics"])
