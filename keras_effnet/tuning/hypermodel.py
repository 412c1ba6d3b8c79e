"""The spaces as a `keras_tuner.HyperModel`, for any stock tuner."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import keras
import keras_tuner

from keras_effnet.data.sources import Data, list_data
from keras_effnet.data.splits import Splits, training_classes
from keras_effnet.errors import UserError
from keras_effnet.files import PathLike
from keras_effnet.pretrained.loader import weights_name
from keras_effnet.progress import note
from keras_effnet.training import finetuning
from keras_effnet.training.settings import Choices, Settings, default_settings
from keras_effnet.tuning.budget import Budget
from keras_effnet.tuning.spaces import Space, Values, space_of
from keras_effnet.tuning.strategies import Scoring, strategy_for
from keras_effnet.tuning.study import Study, shared_splits


class HyperModel(keras_tuner.HyperModel):
    """Trains the models of a `space` on `data`, each at its own resolution.

    A tuner's objective is "val_accuracy" or `keras_tuner.Objective("score", "max")`, the paper's
    accuracy x (`cost` / `target`) ^ -0.07. A candidate that the `budget` or the space rules out
    gets 0 for both, with no training. The other arguments are those of `search`.
    """

    def __init__(
        self,
        data: Data,
        space: str | Space = "efficientnet",
        *,
        values: Mapping[str, Any] | None = None,
        weights: PathLike | None = "imagenet",
        budget: Budget | None = None,
        cost: str = "multiply-adds",
        target: float | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        flip: bool = False,
        seed: int = 0,
    ) -> None:
        if space == "compound":  # a stock tuner does the paper's first step
            values = {"phi": 1, **(values or {})}
        self.space = space_of(space, values)
        super().__init__(name=self.space.name)
        choices = Choices(batch_size=batch_size, learning_rate=learning_rate, flip=flip, seed=seed)
        listing = list_data(data)
        classes = len(training_classes(listing))
        self._strategy = strategy_for(self.space, budget or Budget(), classes, seed)
        self._scoring = Scoring.of(self._strategy, cost, target)
        splits = shared_splits(listing, self._strategy.sizes)
        self._study = Study(splits, weights_name(weights), choices)
        self._prepared: tuple[Splits, Settings] | None = None

    def declare_hyperparameters(self, hp: keras_tuner.HyperParameters) -> Values:
        return {name: hp.Choice(name, list(all)) for name, all in self.space.dimensions.items()}

    def _ruled_out(self, values: Values) -> str | None:
        if not self.space.completed(values):
            return "its values do not go together"
        excess = self._strategy.budget.excess(self._strategy.architecture(values))
        return excess and f"it has {excess}"

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        """A classifier with its starting weights, for any input size."""
        values, study = self.declare_hyperparameters(hp), self._study
        architecture = self._strategy.architecture(values)
        if self._ruled_out(values):  # the tuner wants a model all the same
            return keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        splits = study.at_size(architecture.framing.size)
        start = study.start(architecture, splits)
        settings = default_settings(start, splits, study.choices)
        self._prepared = splits, settings
        return finetuning.starting_network(start, settings)

    def fit(
        self,
        hp: keras_tuner.HyperParameters,
        model: keras.Model,
        *arguments: Any,
        epochs: int | None = None,
        initial_epoch: int = 0,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        **options: Any,
    ) -> Any:
        """`model.fit` on the model just built. Hyperband's later rounds go on where it stopped."""
        if arguments or {"x", "validation_data"} & options.keys():
            raise keras_tuner.errors.FatalValueError(
                "Give the data to HyperModel, not to search()."
            )
        if reason := self._ruled_out(values := self.declare_hyperparameters(hp)):
            note(f"Not trained: {reason}.")
            logs = {"val_accuracy": 0.0, "val_loss": float("inf"), "score": 0.0}
            own = [c for c in callbacks if type(c).__module__.startswith("keras_tuner")]
            keras.callbacks.CallbackList(own, model=model).on_epoch_end(initial_epoch, logs)
            return logs
        if self._prepared is None:
            raise UserError("Call build before fit.")
        splits, settings = self._prepared
        epochs = epochs or settings.epochs
        settings = replace(
            settings, epochs=epochs - initial_epoch, probe=settings.probe and not initial_epoch
        )
        finetuning.prepare(model, splits, settings)
        finetuning.compile_model(model, settings)
        steps = settings.steps_per_epoch
        batches, validation = finetuning.datasets(splits, settings, start=initial_epoch * steps)
        factor = self._scoring.factor(self._strategy.architecture(values))
        scored = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda _, logs: logs.update(score=logs["val_accuracy"] * factor)
        )
        return model.fit(
            batches,
            validation_data=validation,
            epochs=epochs,
            initial_epoch=initial_epoch,
            steps_per_epoch=steps,
            callbacks=[scored, *callbacks],
            **{"shuffle": False, **options},
        )
