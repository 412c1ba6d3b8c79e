"""`demo`: the real training path on pictures that need no download."""

from pathlib import Path
from typing import Any

from PIL import Image
from sklearn.datasets import load_digits

from keras_effnet.commands.export import export
from keras_effnet.data.splits import load_data
from keras_effnet.files import PathLike
from keras_effnet.pretrained.loader import starting_point
from keras_effnet.training.run import open_run
from keras_effnet.training.settings import default_settings

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def write_digits(folder: Path) -> None:
    """Save scikit-learn's 1,797 handwritten digits as class folders; a fifth are for testing."""
    digits = load_digits()
    for index, (ink, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        split = "test" if index >= 0.8 * len(digits.images) else "train"
        path = folder / split / _DIGITS[digit] / f"{index:04}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((255 - ink * 255 / 16).astype("uint8")).save(path)


def demo(out: PathLike = "run-demo", *, resume: bool = False) -> dict[str, Any]:
    """Fine-tune B0 on handwritten digits and export it in int8. They stay in `out`/digits."""
    with open_run(out, resume=resume) as run:
        start, folder = starting_point(None, "imagenet"), run.folder
        write_digits(folder / "digits")
        splits = load_data(folder / "digits", start, cache=folder)
        settings = default_settings(start, splits, replicas=run.hardware.replicas)
        run.build(start, splits, settings, origin={"weights": "imagenet"})
        run.start()
        run.fit()
        record = run.save()
    return {**record, "export": export(folder, folder / "model.tflite", precision="int8")}
