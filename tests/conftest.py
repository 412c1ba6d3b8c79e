import os

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads spin while tests share the cores

import random
from contextlib import nullcontext
from pathlib import Path

import pytest
from helpers import plain_kernels, write_classes
from hypothesis import settings
from tiny import TINY, train

import keras_effnet as ke
from keras_effnet.pretrained.loader import starting_point
from keras_effnet.runtime import timing

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def quick(request, monkeypatch):
    """Timings are brief, and the fused kernels are only for the tests that ask for them."""
    random.seed(0)  # which layers without a seed draw theirs from
    monkeypatch.setattr(timing.milliseconds, "__defaults__", (5, 0.005))
    with nullcontext() if request.node.get_closest_marker("fused_kernels") else plain_kernels():
        yield


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real images in ../shared/data are absent")
    return folder


@pytest.fixture(scope="session")
def b0_checkpoint():
    try:
        return starting_point(None, "imagenet")
    except ke.UserError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """Three easy classes, with train and test folders."""
    folder = tmp_path_factory.mktemp("colours")
    write_classes(folder / "train", 30)
    write_classes(folder / "test", 8, seed=1)
    return folder


@pytest.fixture(scope="session")
def run(colours, tmp_path_factory):
    """A small trained run. Tests must not change it."""
    folder = tmp_path_factory.mktemp("runs") / "colours"
    train(colours, folder, **TINY)
    return folder
