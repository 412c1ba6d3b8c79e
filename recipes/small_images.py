"""Train a narrow model of either family from scratch on small images.

    python recipes/small_images.py DATA RUN --family mobilenet

It suits sets such as Fashion-MNIST (tfds:fashion_mnist). The same command resumes.
"""

import argparse
import os

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

from keras_effnet import Scaling, recipes

FAMILIES = {
    "mobilenet": recipes.mobilenet_v1(alpha=0.5, shallow=True),
    "efficientnet": recipes.efficientnet(scaling=Scaling(depth=0.33, width=0.5)),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("out")
parser.add_argument("--family", choices=FAMILIES, default="mobilenet")
parser.add_argument("--epochs", type=int, default=12)
arguments = parser.parse_args()

with recipes.open_run(arguments.out, resume=True) as run:
    initial = recipes.starting_point(FAMILIES[arguments.family], weights=None)
    splits = recipes.load_data(arguments.data, initial, cache=run.folder)
    choices = recipes.Choices(epochs=arguments.epochs)
    settings = recipes.default_settings(initial, splits, choices, run.hardware.replicas)
    run.build(initial, splits, settings)
    run.start().fit(
        run.batches,
        validation_data=run.validation,
        epochs=settings.epochs,
        steps_per_epoch=settings.steps_per_epoch,
        callbacks=run.callbacks,
        verbose=0,
    )
    print(run.save()["metrics"])
