"""MobileNetV1 and EfficientNet for Keras 3: from a folder of photos to a small, fast model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from keras_effnet import layers, pruning
from keras_effnet.architecture.description import Conventions
from keras_effnet.errors import UserError
from keras_effnet.modeling import simulation  # noqa: F401 (registers its layer)
from keras_effnet.modeling.builder import feature_maps
from keras_effnet.modeling.inspection import describe
from keras_effnet.modeling.inspection import model_cost as cost
from keras_effnet.models import EfficientNet, MobileNetV1
from keras_effnet.scaling import Scaling, compound_scaling
from keras_effnet.training import optimizers  # noqa: F401 (registers its optimiser)

if TYPE_CHECKING:
    from keras_effnet.commands.check import check
    from keras_effnet.commands.demo import demo
    from keras_effnet.commands.evaluate import evaluate
    from keras_effnet.commands.export import export
    from keras_effnet.commands.info import info
    from keras_effnet.commands.predict import predict
    from keras_effnet.commands.prune import prune
    from keras_effnet.commands.search import search
    from keras_effnet.commands.train import train
    from keras_effnet.quantization.aware import quantization_aware
    from keras_effnet.training.trainer import Trainer
    from keras_effnet.tuning.budget import Budget
    from keras_effnet.tuning.hypermodel import HyperModel
    from keras_effnet.tuning.largest import largest_model
    from keras_effnet.tuning.spaces import Space

__version__ = "0.5.0"
__all__ = [
    "Budget", "Conventions", "EfficientNet", "HyperModel", "MobileNetV1", "Scaling", "Space",
    "Trainer", "UserError", "check", "compound_scaling", "cost", "demo", "describe", "evaluate",
    "export", "feature_maps", "info", "largest_model", "layers", "predict", "prune", "pruning",
    "quantization_aware", "search", "train",
]  # fmt: skip
_HOMES = {
    "quantization_aware": "quantization.aware",
    "Trainer": "training.trainer",
    "Budget": "tuning.budget",
    "HyperModel": "tuning.hypermodel",
    "Space": "tuning.spaces",
    "largest_model": "tuning.largest",
}


def __getattr__(name: str) -> Any:
    """Load each command, with its heavy libraries, when it is first used."""
    if name in __all__:
        module = _HOMES.get(name, f"commands.{name}")
        return getattr(import_module(f"keras_effnet.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
