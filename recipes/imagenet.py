"""The training that both papers share. Copy it along with the script of your family:

    python recipes/imagenet_efficientnet.py RUN --phi 0
    python recipes/imagenet_mobilenet.py RUN --alpha 1 --rho 1

The same command resumes. Devices are found as `train` finds them: see docs/large-scale.md.
"""

import argparse
import os

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

import keras

from keras_effnet import recipes

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out")
parser.add_argument("--data", default="tfds:imagenet2012")
parser.add_argument("--epochs", type=int, help="by default, the paper's")
parser.add_argument("--batch-size", type=int, help="by default, the paper's")
parser.add_argument("--accumulation", type=int, help="more parts of a batch need less memory")


def train(paper, architecture, arguments):
    with recipes.open_run(arguments.out, resume=True) as run:
        splits = recipes.load_data(arguments.data, architecture.framing, cache=run.folder)
        settings = recipes.paper_settings(
            paper,
            architecture,
            len(splits.train),
            epochs=arguments.epochs,
            batch_size=arguments.batch_size,
            accumulation=arguments.accumulation,
            replicas=run.hardware.replicas,
        )

        model = run.build(recipes.starting_point(architecture, weights=None), splits, settings)
        with run.hardware.strategy.scope():
            loss = keras.losses.CategoricalCrossentropy(
                label_smoothing=run.settings.label_smoothing
            )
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
