"""The contenders that use Keras: ours and keras.applications."""

import time
from itertools import repeat
from pathlib import Path
from typing import Any

import keras
import numpy as np
from stock import pretrained_b0
from timing import PREDICTED_IMAGES, SIZES, Clock, serve

import keras_effnet as ke

MODELS = {
    "b0": (lambda: ke.EfficientNet(0), keras.applications.EfficientNetB0),
    "b3": (lambda: ke.EfficientNet(3), keras.applications.EfficientNetB3),
    "mobilenet": (ke.MobileNetV1, keras.applications.MobileNet),
}


def _build(title: str, model: str, bfloat16: bool) -> keras.Model:
    keras.config.set_dtype_policy("mixed_bfloat16" if bfloat16 else "float32")
    ours, stock = MODELS[model]
    return ours() if title == "keras_effnet" else stock(weights=None)


def _images(count: int, model: str) -> np.ndarray:
    return 255 * np.random.default_rng(0).random((count, SIZES[model], SIZES[model], 3), "float32")


def _device() -> tuple[str, int]:
    if keras.backend.backend() == "jax":
        import jax

        device = jax.devices()[0]
        return device.device_kind, (device.memory_stats() or {}).get("peak_bytes_in_use", 0)
    import tensorflow as tf

    if tf.config.list_physical_devices("GPU"):
        return "gpu", tf.config.experimental.get_memory_info("GPU:0")["peak"]
    return "cpu", 0


def step(title: str, model: str, batch_size: int, seconds: float, bfloat16: bool) -> Any:
    clock = Clock(seconds)
    network = _build(title, model, bfloat16)
    network.compile("adamw", "sparse_categorical_crossentropy")
    batch = _images(batch_size, model), np.arange(batch_size) % 1000
    batch = tuple(map(keras.ops.convert_to_tensor, batch))  # on the device, as timm's is
    batches = (same for same in repeat(batch))
    if keras.backend.backend() == "tensorflow":  # where a generator slows all later allocation
        import tensorflow as tf

        batches = tf.data.Dataset.from_tensors(batch).repeat(10**6)

    def tick(batch: int, logs: Any) -> None:
        float(logs["loss"])
        network.stop_training = clock.tick()

    timer = keras.callbacks.LambdaCallback(on_train_batch_end=tick)
    network.fit(batches, callbacks=[timer], shuffle=False, verbose=0)
    return clock.result(batch_size, *_device())


def _at_their_fastest(images: np.ndarray, batch_size: int) -> Any:
    """Given an array, Keras ends each `predict` with a wait for tf.data's autotuning."""
    import tensorflow as tf

    from keras_effnet.data.pipeline import without_autotuning

    return without_autotuning(tf.data.Dataset.from_tensor_slices(images).batch(batch_size).cache())


def predict(title: str, model: str, batch_size: int, seconds: float, bfloat16: bool) -> Any:
    images, clock = _images(max(PREDICTED_IMAGES, batch_size), model), Clock(seconds)
    network = _build(title, model, bfloat16)
    network.predict(images[:batch_size], batch_size, verbose=0)
    batches = images
    if title != "keras_effnet" and keras.backend.backend() == "tensorflow":
        batches = _at_their_fastest(images, batch_size)
    while not clock.tick():
        network.predict(batches, batch_size, verbose=0)
    return clock.result(len(images), *_device())


def _folder(path: Path, **options: Any) -> Any:
    read = keras.utils.image_dataset_from_directory
    return read(path, image_size=(224, 224), crop_to_aspect_ratio=True, **options)


def classify(title: str, folder: str) -> list[int]:
    images = _folder(Path(folder), labels=None, shuffle=False, batch_size=16).prefetch(2)
    return keras.applications.EfficientNetB0(weights=None).predict(images).argmax(axis=1).tolist()


def finetune(title: str, data: str, limit: float) -> float:
    """The guide's two phases: a new top on a frozen base, then everything at 1e-5."""
    deadline = time.perf_counter() + limit
    train, test = (_folder(Path(data, split), seed=0) for split in ("train", "test"))
    base, layers = pretrained_b0(), keras.layers
    image = keras.Input((224, 224, 3))
    x = base(layers.RandomRotation(0.1)(layers.RandomFlip("horizontal")(image)), training=False)
    x = layers.Dropout(0.2)(layers.GlobalAveragePooling2D()(x))
    model = keras.Model(image, layers.Dense(len(train.class_names), "softmax")(x))
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: setattr(
            model, "stop_training", time.perf_counter() > deadline
        )
    )
    for base.trainable, rate, epochs in ((False, 1e-3, 5), (True, 1e-5, 10)):
        for layer in base.layers:
            layer.trainable &= not isinstance(layer, layers.BatchNormalization)
        loss = "sparse_categorical_crossentropy"
        model.compile(keras.optimizers.Adam(rate), loss, metrics=["accuracy"])
        model.fit(train.prefetch(2), epochs=epochs, callbacks=[watch], shuffle=False, verbose=0)
    return model.evaluate(test, verbose=0)[1]


serve(step, predict, classify, finetune)
