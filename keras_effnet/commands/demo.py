"""`demo`: the real training path on pictures that need no download."""

from pathlib import Path
from typing import Any

from PIL import Image
from sklearn.datasets import load_digits

from keras_effnet.commands.export import export
from keras_effnet.commands.train import default_job
from keras_effnet.data.sources import list_data
from keras_effnet.pretrained.loader import PathLike, starting_point
from keras_effnet.training.hardware import find_hardware
from keras_effnet.training.run_folder import new_run_folder
from keras_effnet.training.settings import Choices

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
    hardware = find_hardware()
    with new_run_folder(out, resume=resume) as folder:
        start, data = starting_point(None, "imagenet"), folder / "digits"
        write_digits(data)
        origin = {"data": str(data.resolve()), "weights": "imagenet"}
        job = default_job(folder, list_data(data), start, None, Choices(), hardware, origin=origin)
        job.fit()
        record = job.finish()
    return {**record, "export": export(folder, folder / "model.tflite", precision="int8")}
