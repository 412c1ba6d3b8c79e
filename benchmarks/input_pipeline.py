"""Images a second from files to augmented batches over three epochs, against Keras's loader.

    python benchmarks/input_pipeline.py FOLDER_OF_CLASS_FOLDERS

The twelve-megapixel set is made from the first photos, enlarged and given sensor-like noise.
Our time includes listing, checking, hashing and caching every file.
"""

import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from keras_effnet.architecture.families import paper_framing
from keras_effnet.data.augmentation import Augmentation
from keras_effnet.data.pipeline import training_batches
from keras_effnet.data.sources import list_data
from keras_effnet.data.splits import load_splits

EPOCHS, BATCH_SIZE, SIZE, LARGE_PHOTOS = 3, 16, 224, 96


def ours(folder: Path) -> int:
    listing = list_data(folder)
    splits = load_splits(listing, paper_framing(SIZE))
    augment = Augmentation(size=SIZE, min_area=0.25, lighting=0.2, flip=True)
    batches = training_batches(splits.train, augment, BATCH_SIZE, seed=0)
    return sum(len(x) for x, _ in batches.take(EPOCHS * len(listing["train"]) // BATCH_SIZE))


def stock(folder: Path, cache: bool) -> int:
    augment = keras.layers.Pipeline(
        [
            keras.layers.RandomZoom((-0.4, 0)),
            keras.layers.RandomCrop(SIZE, SIZE),
            keras.layers.RandomFlip("horizontal"),
            keras.layers.RandomBrightness(0.2),
            keras.layers.RandomContrast(0.2),
        ]
    )
    batches = keras.utils.image_dataset_from_directory(
        folder, image_size=(SIZE + 32, SIZE + 32), batch_size=BATCH_SIZE, verbose=False
    )
    batches = batches.cache() if cache else batches
    batches = batches.map(lambda x, y: (augment(x), y), tf.data.AUTOTUNE).prefetch(2)
    return sum(len(x) for _ in range(EPOCHS) for x, _ in batches)


def write_large_photos(source: Path, folder: Path) -> None:
    noise = np.random.default_rng(0).integers(-6, 7, (3000, 4000, 3), dtype="int16")
    for index, example in enumerate(list_data(source)["train"][:LARGE_PHOTOS]):
        large = np.asarray(Image.open(example.source).convert("RGB").resize((4000, 3000))) + noise
        (folder / str(index % 2)).mkdir(exist_ok=True)
        photo = Image.fromarray(large.clip(0, 255).astype("uint8"))
        photo.save(folder / str(index % 2) / f"{index}.jpg", quality=92)


if __name__ == "__main__":
    contenders = {
        "keras_effnet": ours,
        "Keras": partial(stock, cache=False),
        "Keras with .cache()": partial(stock, cache=True),
    }
    with tempfile.TemporaryDirectory() as scratch:
        write_large_photos(Path(sys.argv[1]), Path(scratch))
        for title, folder in {"as given": sys.argv[1], "12 megapixels": scratch}.items():
            rates = {}
            for name, contender in contenders.items():
                start = time.perf_counter()
                rates[name] = contender(Path(folder)) / (time.perf_counter() - start)
                ratio = rates["keras_effnet"] / rates[name]
                print(f"{title:15}{name:22}{rates[name]:7.0f} images/s  we are {ratio:.1f}x")
