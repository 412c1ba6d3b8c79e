"""Both families with three blocks each. Tracing takes most of a test's time, and goes by layers.

Run as a script, this is the `keras-effnet` command for those models.
"""

from contextlib import contextmanager
from unittest import mock

import keras_effnet as ke
from keras_effnet.architecture import families
from keras_effnet.tuning.spaces import MobileNetSpace
from keras_effnet_cli.arguments import main

TINY = {"model": "mobilenet-v1", "alpha": 0.25, "weights": None, "size": 32, "epochs": 15}
# Two stages are empty, so that most weights lie past the three that `train` freezes.
_MOBILENET = tuple(
    families.Stage(kernel=3, expansion=1, stride=2, channels=n, repeats=int(n > 0))
    for n in (128, 0, 0, 1024, 2048)
)


@contextmanager
def few_blocks():
    with (
        mock.patch.object(families, "MOBILENET_STAGES", _MOBILENET),
        mock.patch.dict(
            families.efficientnet.__kwdefaults__, baseline=families.EFFICIENTNET_STAGES[:3]
        ),
        mock.patch.object(MobileNetSpace, "family", families.mobilenet_v1()),
    ):
        yield


@few_blocks()
def train(*arguments, **options):
    return ke.train(*arguments, **options)


@few_blocks()
def search(*arguments, **options):
    return ke.search(*arguments, **options)


if __name__ == "__main__":
    few_blocks()(main)()
