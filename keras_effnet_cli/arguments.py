"""The commands and their options."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import click

from keras_effnet_cli import parsing, text
from keras_effnet_cli.process import run

Function = Callable[..., None]
FILE_PRECISION = click.Choice(["float32", "float16", "int8"])


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="keras-effnet")
def main() -> None:
    """MobileNetV1 and EfficientNet: from a folder of photos to a small, fast model.

    \b
    DATA   a folder of class folders, a folder of train, val and test folders,
           a CSV with the columns path and label, or tfds:NAME
    MODEL  a run folder, a model file, or a NAME for its ImageNet checkpoint
    NAME   efficientnet-b0 to -b7, efficientnet-lite0 to 4, efficientnet (with
           --phi), mobilenet-v1 (with --alpha and --rho)
    """


def command(function: Function) -> click.Command:
    """Register a command, with the options that all share."""
    registered = main.command()(function)
    click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")(registered)
    click.option("--verbose", is_flag=True, help="Show TensorFlow's own messages.")(registered)
    return registered


def together(*options: Callable[[Function], Function]) -> Callable[[Function], Function]:
    """One decorator for several options. Help lists them last to first."""
    return lambda function: reduce(lambda inner, option: option(inner), options, function)


scaling_options = together(
    click.option("--size", type=int, help="Input side in pixels."),
    click.option("--rho", type=float, help="MobileNetV1's resolution multiplier."),
    click.option("--alpha", type=float, help="MobileNetV1's width multiplier."),
    click.option("--phi", type=float, help="EfficientNet's scale: 0 to 7 are B0 to B7."),
)


weights_option = click.option(
    "--weights", help="imagenet (the default), none, hf://owner/name, a path or a run."
)
resume_option = click.option(
    "--resume", is_flag=True, help="Go on with the run in --out, if there is one."
)
schedule_options = together(
    click.option("--seed", type=int, help="[default: 0]"),
    click.option("--flip", is_flag=True, help="Also train on mirror images."),
    click.option("--learning-rate", type=float, help="The peak of the schedule."),
    click.option("--batch-size", type=int, help="[default: from the number of images]"),
    click.option("--epochs", type=int, help="[default: from the number of images]"),
)


@command
@click.option("--out", metavar="RUN", help="A new folder for the run.  [default: run-demo]")
@resume_option
def demo(**options: Any) -> None:
    """Fine-tune B0 on handwritten digits and export it in int8."""
    run("demo", text.demonstration, **options)


@command
@click.argument("model")
@scaling_options
def info(**options: Any) -> None:
    """Show a model's parameters and multiply-adds."""
    run("info", text.information, **options)


@command
@click.argument("data")
def check(**options: Any) -> None:
    """Report DATA's classes, sizes, bad files and duplicates."""
    run("check", text.findings, **options)


@command
@click.argument("data")
@click.option("--out", metavar="RUN", required=True, help="A new folder for the run.")
@click.option("--model", metavar="NAME", help="[default: that of the weights, or efficientnet-b0]")
@scaling_options
@weights_option
@click.option("--teacher", metavar="MODEL", help="A run or checkpoint to distil.")
@schedule_options
@resume_option
@click.option("--frozen-stages", type=int, help="Early stages to leave as they are; 0 for none.")
@click.option("--rand-augment", type=float, metavar="0..10", help="RandAugment's magnitude.")
@click.option("--mixup", type=float, metavar="ALPHA", help="MixUp; 0.2 is usual.")
@click.option("--cutmix", type=float, metavar="ALPHA", help="CutMix; 1 is usual.")
@click.option(
    "--accumulation", type=int, help="Take each batch in this many parts, to save memory."
)
@click.option("--device", type=click.Choice(["cpu", "gpu", "tpu"]), help="[default: the best here]")
@click.option(
    "--precision",
    type=click.Choice(["float32", "bfloat16", "float16"]),
    help="[default: the fastest for the device]",
)
@click.option("--xla/--no-xla", default=None, help="[default: on, except on a CPU]")
@click.option("--tensorboard", is_flag=True, help="Write TensorBoard logs into RUN/logs.")
def train(**options: Any) -> None:
    """Train a classifier on DATA and write a run folder."""
    run("train", text.training, **options)


@command
@click.argument("model")
@click.argument("data")
@click.option("--report", metavar="FILE.html", help="Also write a report page.")
def evaluate(**options: Any) -> None:
    """Score MODEL on DATA's test split, or on all of it."""
    run("evaluate", text.accuracy, **options)


@command
@click.argument("model")
@click.argument("images", metavar="IMAGE_OR_FOLDER...", nargs=-1, required=True)
@click.option("--top-k", type=int, help="Guesses for each picture.  [default: 1]")
@click.option("--csv", metavar="FILE.csv", help="Also write the results as a table.")
@click.option("--gradcam", metavar="FOLDER", help="Write an overlay of where the model looked.")
def predict(model: str, images: tuple[str, ...], **options: Any) -> None:
    """Name the class of each picture."""
    run("predict", text.predictions, model, *images, **options)


@command
@click.argument("model")
@click.option(
    "--out",
    metavar="FILE",
    required=True,
    help=".tflite, .onnx, .keras, or no suffix for a SavedModel.",
)
@click.option("--precision", type=FILE_PRECISION, help="[default: float32]")
@click.option(
    "--data", metavar="DATA", help="Images to calibrate and verify on.  [default: a run's own]"
)
@click.option(
    "--max-drop", type=float, metavar="POINTS", help="Accuracy that may be lost.  [default: 1]"
)
@click.option("--threads", type=int, help="For the timing.  [default: the cores, up to 4]")
def export(**options: Any) -> None:
    """Write MODEL for a device or a server, and verify the file."""
    run("export", text.exported, **options)


@command
@click.argument("run")
@click.option("--data", metavar="DATA", help="Images to recover on.  [default: the run's own]")
@click.option("--out", metavar="RUN2", required=True, help="A new folder for the pruned run.")
@click.option("--speedup", type=float, help="Remove channels until this much faster.  [default: 2]")
@click.option("--sparsity", type=float, help="Instead, set this share of the weights to zero.")
@click.option("--size", type=int, help="Fix the input side.  [default: chosen with the channels]")
@schedule_options
@resume_option
def prune(data: str | None, out: str, **options: Any) -> None:
    """Make RUN faster or sparser, and win back its accuracy."""
    run("prune", text.pruned, options.pop("run"), data, out, **options)


@command
@click.argument("data")
@click.option(
    "--out", metavar="DIR", required=True, help="A new folder, or a search to go on with."
)
@click.option(
    "--space",
    type=click.Choice(["efficientnet", "mobilenet", "compound", "architecture"]),
    help="[default: efficientnet]",
)
@click.option("--trials", type=int, help="[default: 8, 12 for architecture, or the whole grid]")
@click.option(
    "--values",
    metavar="NAME=A,B,...",
    multiple=True,
    callback=parsing.dimensions,
    help="Other choices for one of the space's dimensions.",
)
@weights_option
@click.option("--max-multiply-adds", type=parsing.count, metavar="COUNT", help="Such as 100M.")
@click.option("--max-parameters", type=parsing.count, metavar="COUNT", help="Such as 500k.")
@click.option("--max-megabytes", type=float, help="Of the .tflite file, at --file-precision.")
@click.option("--max-milliseconds", type=float, help="In float32 LiteRT, on this machine.")
@click.option("--file-precision", type=FILE_PRECISION, help="[default: float32]")
@click.option(
    "--cost",
    type=click.Choice(["multiply-adds", "latency"]),
    help="In the score of the architecture space.  [default: multiply-adds]",
)
@click.option(
    "--target", type=parsing.count, metavar="COST", help="At which the score equals the accuracy."
)
@click.option(
    "--stop-early/--no-stop-early", default=None, help="Stop trials that lag.  [default: on]"
)
@click.option("--parallel", type=int, help="Trials at once.  [default: 2 on a CPU]")
@schedule_options
def search(**options: Any) -> None:
    """Find the most accurate models for their cost."""
    run("search", text.searched, **options)
