import io
import runpy
import subprocess
import sys
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from unittest import mock

import keras
import numpy as np
from PIL import Image

COLOURS = {"blue": (40, 60, 200), "green": (40, 180, 60), "red": (200, 50, 40)}


def picture(colour=(128, 128, 128), size=(80, 72), seed=0):
    """A noisy picture of one colour; each seed gives another."""
    noise = np.random.default_rng(seed).normal(0, 25, (size[1], size[0], 3))
    return Image.fromarray((noise + colour).clip(0, 255).astype("uint8"))


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def write_classes(folder, count, seed=0, classes=COLOURS):
    for name, colour in classes.items():
        for index in range(count[name] if isinstance(count, dict) else count):
            save(picture(colour, seed=[seed, index]), folder / name / f"{index}.png")
    return folder


def pixels(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0, 255, shape).astype("float32")


def as_numpy(tensor):
    return keras.ops.convert_to_numpy(keras.ops.cast(tensor, "float32"))


@contextmanager
def plain_kernels():
    """Layers as on an accelerator. The fused CPU kernels take seconds to compile for each shape."""
    with ExitStack() as stack:
        for module in ("convolutions", "normalization", "pixels", "squeeze_excite"):
            stack.enter_context(
                mock.patch(f"keras_effnet.layers.{module}.cpu_kernels", lambda _: None)
            )
        yield


def enliven(model):
    """Give an untrained model real statistics, without which its outputs are all but zero."""
    norms = [x for x in model.layers if isinstance(x, keras.layers.BatchNormalization)]
    for norm in norms:
        norm.momentum = 0.0
    shape = [side or 64 for side in model.input_shape[1:]]
    with plain_kernels():
        model(pixels(8, *shape, seed=9), training=True)
    return model


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False, **options)


def command(*arguments, **options):
    return python("-m", "keras_effnet_cli", *arguments, **options)


def weights_of(run):
    return keras.saving.load_model(run / "model.keras").get_weights()


def assert_same_weights(run, other, atol=0):
    for ours, theirs in zip(weights_of(run), weights_of(other), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=atol)


def recipe(name, *arguments):
    """Run a script of `recipes/` in this process, and return what it printed."""
    path = Path(__file__).parents[1] / "recipes" / f"{name}.py"
    with (
        mock.patch.object(sys, "argv", [name, *map(str, arguments)]),
        mock.patch.object(sys, "path", [str(path.parent), *sys.path]),
        redirect_stdout(io.StringIO()) as printed,
    ):
        runpy.run_path(str(path), run_name="__main__")
    sys.modules.pop("imagenet", None)
    return printed.getvalue()
