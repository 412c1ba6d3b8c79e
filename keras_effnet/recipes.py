"""The pieces that the scripts in `recipes/` are written with. `docs/recipes.md` explains them."""

from keras_effnet.architecture.families import efficientnet, mobilenet_v1
from keras_effnet.data.augmentation import Augmentation
from keras_effnet.data.pipeline import evaluation_batches, training_batches
from keras_effnet.data.splits import load_data
from keras_effnet.evaluation.report.plots import plot_accuracy
from keras_effnet.pretrained.loader import starting_point
from keras_effnet.runs import read_record
from keras_effnet.training.finetuning import optimizer_for
from keras_effnet.training.hardware import find_hardware
from keras_effnet.training.optimizers import PaperRMSprop, WarmStaircase
from keras_effnet.training.run import Run, open_run
from keras_effnet.training.settings import Choices, Settings, default_settings, paper_settings

__all__ = [
    "Augmentation", "Choices", "PaperRMSprop", "Run", "Settings", "WarmStaircase",
    "default_settings", "efficientnet", "evaluation_batches", "find_hardware", "load_data",
    "mobilenet_v1", "open_run", "optimizer_for", "paper_settings", "plot_accuracy", "read_record",
    "starting_point", "training_batches",
]  # fmt: skip
