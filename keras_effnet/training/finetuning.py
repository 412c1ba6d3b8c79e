"""What comes before and after `model.fit`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras
import tensorflow as tf

from keras_effnet.architecture.checkpoint import Checkpoint
from keras_effnet.architecture.cost import parts_by_layer
from keras_effnet.data.pipeline import WHOLE, Shard, evaluation_batches, training_batches
from keras_effnet.data.splits import Splits
from keras_effnet.modeling.builder import build
from keras_effnet.modeling.checking import checkpoint_of
from keras_effnet.modeling.inspection import describe
from keras_effnet.pretrained.transfer import identity_weights
from keras_effnet.training.calibration import calibrate, rare_class_offsets, refresh_statistics
from keras_effnet.training.distillation import RecordedTeacher, Teacher
from keras_effnet.training.hardware import distributed
from keras_effnet.training.optimizers import FusedAdamW, PaperRMSprop, WarmStaircase
from keras_effnet.training.probe import start_from_probe
from keras_effnet.training.settings import Settings

_STATISTICS_BATCHES, _STATISTICS_BATCH_SIZE = 16, 32
# Quick enough to follow a short run, so that each epoch's validation score is honest.
_SHORT_RUN_MOMENTUM = 0.9


def starting_network(
    start: Checkpoint, settings: Settings, dtype: str | None = None
) -> keras.Model:
    """For any input size, since training crops may be smaller than evaluation's."""
    weights, architecture = start.weights, start.architecture
    for block in architecture.blocks:
        if block.shortcut and settings.zero_init_residual:  # Goyal et al., arXiv 1706.02677
            weights = identity_weights(block, architecture.conventions.epsilon) | weights
    start = replace(start, weights=weights)
    return build(start, input_shape=(None, None, 3), dtype=dtype, seed=settings.seed)


def _freeze(model: keras.Model, settings: Settings) -> None:
    parts = parts_by_layer(describe(model).architecture)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            if settings.calibrated:
                layer.momentum = _SHORT_RUN_MOMENTUM
            layer.trainable = not settings.frozen_statistics
        if settings.frozen_depthwise and isinstance(layer, keras.layers.DepthwiseConv2D):
            layer.trainable = False
        stage = parts[layer.name].stage if layer.name in parts else None
        if settings.frozen_stages and stage is not None and stage <= settings.frozen_stages:
            layer.trainable = False


def optimizer_for(settings: Settings) -> keras.Optimizer:
    """The optimiser that `settings` name, with its warmed-up schedule."""
    steps, peak = settings.epochs * settings.steps_per_epoch, settings.learning_rate
    warmup = int(settings.warmup_share * steps + 1e-6)
    if stairs := settings.staircase:
        period = stairs.every_epochs * settings.steps_per_epoch
        schedule = WarmStaircase(peak, warmup, stairs.factor, period)
    else:
        schedule = keras.optimizers.schedules.CosineDecay(
            peak / (warmup + 1), steps - warmup, warmup_target=peak, warmup_steps=warmup
        )
    if settings.optimizer == "rmsprop":
        return PaperRMSprop(schedule, settings.weight_decay, settings.decays_depthwise)
    return FusedAdamW(schedule, settings.weight_decay)


def prepare(model: keras.Model, splits: Splits, settings: Settings) -> None:
    """Freeze, and start the classifier."""
    _freeze(model, settings)
    if settings.pretrained and settings.probe:
        # The probe must see the features that training will, under this data's statistics.
        plain = replace(settings.augmentation, mixup=0.0, cutmix=0.0)
        part = min(settings.batch_size, _STATISTICS_BATCH_SIZE)
        batches = training_batches(splits.train, plain, part, settings.seed)
        refresh_statistics(model, batches.take(_STATISTICS_BATCHES))
        start_from_probe(model, splits.train, plain, settings.seed)


def compile_model(model: keras.Model, settings: Settings) -> None:
    loss = keras.losses.CategoricalCrossentropy(label_smoothing=settings.label_smoothing)
    with model.distribute_strategy.scope():
        model.compile(optimizer_for(settings), loss, metrics=["accuracy"])


def datasets(
    splits: Splits,
    settings: Settings,
    *,
    start: int = 0,
    strategy: tf.distribute.Strategy | None = None,
    teacher: Teacher | RecordedTeacher | None = None,
) -> tuple[Any, Any]:
    """The endless training batches from step `start`, and the validation batches or None."""
    batch_size = settings.batch_size
    replicas = strategy.num_replicas_in_sync if strategy else 1
    augment, seed = settings.augmentation, settings.seed
    if teacher:
        augment = replace(augment, size=teacher.size)

    def train(shard: Shard = WHOLE) -> tf.data.Dataset:
        return training_batches(
            splits.train, augment, batch_size, seed, start=start, shard=shard, last_step=teacher
        )

    def validation(shard: Shard | None = None) -> tf.data.Dataset:
        part = batch_size // replicas // settings.accumulation
        return evaluation_batches(splits.validation, part, shard)

    def placed(make: Callable[..., tf.data.Dataset]) -> Any:
        return distributed(strategy, make) if replicas > 1 else make()

    return placed(train), placed(validation) if splits.validation else None


def finish(model: keras.Model, splits: Splits, settings: Settings) -> Checkpoint:
    """The weights to keep: with fresh statistics, and calibrated."""
    if not settings.calibrated:
        return checkpoint_of(model, as_classifier=True)
    count = min(len(splits.train), _STATISTICS_BATCHES * _STATISTICS_BATCH_SIZE)
    batch_size = min(count, _STATISTICS_BATCH_SIZE)
    sample = splits.train.sample(count - count % batch_size, settings.seed)
    refresh_statistics(model, evaluation_batches(sample.reframed(splits.framing), batch_size))
    if not settings.distilled:  # a teacher's answers have them already
        offsets = rare_class_offsets(splits.train.labels, settings.label_smoothing)
        model.get_layer("logits").bias.assign_add(offsets)
    checkpoint = checkpoint_of(model, as_classifier=True)
    if not splits.validation:
        return checkpoint
    framing, temperature = calibrate(model, splits.validation)
    return checkpoint.with_framing(framing).at_temperature(temperature)
