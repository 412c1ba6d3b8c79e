"""`tfds:NAME`, through real TFDS with small sets that are built here."""

import http.server
import json
import threading

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from helpers import COLOURS, picture
from numpy.testing import assert_array_equal
from tiny import TINY, train

import keras_effnet as ke
from keras_effnet.architecture.families import paper_framing
from keras_effnet.data.augmentation import Augmentation
from keras_effnet.data.example import Example
from keras_effnet.data.sources import list_data, number_labels
from keras_effnet.data.splits import load_splits

NAMES = ["red", "blue", "green"]
COUNTS = {"train": 60, "validation": 9, "test": 6}


class Swatches(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    encoding, pkg_dir_path = "jpeg", tfds.core.Path(__file__).parent

    def _info(self):
        features = {
            "photo": tfds.features.Image(encoding_format=self.encoding),
            "family": tfds.features.ClassLabel(num_classes=2),
            "colour": tfds.features.ClassLabel(names=NAMES),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("photo", "colour"),
        )

    def _split_generators(self, dl_manager):
        return {split: self._generate_examples(split) for split in COUNTS}

    def _generate_examples(self, split):
        for index in range(COUNTS[split]):
            image = np.asarray(picture(COLOURS[NAMES[index % 3]], seed=[len(split), index]))
            yield (
                index,
                {"photo": image, "family": 0, "colour": -1 if split == "test" else index % 3},
            )


class PngSwatches(Swatches):
    encoding = "png"


class FetchedSwatches(Swatches):
    url = None

    def _split_generators(self, dl_manager):
        dl_manager.download(self.url)


@pytest.fixture(scope="module", autouse=True)
def data_dir(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path_factory.mktemp("tfds")))
        patch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
        PngSwatches(file_format="array_record").download_and_prepare()
        yield


@pytest.mark.parametrize("name", ["swatches", "png_swatches"])
def test_the_listing_is_what_tfds_reads(name):
    listing = list_data(f"tfds:{name}")
    assert {split: len(examples) for split, examples in listing.items()} == {"train": 60, "val": 9}
    builder, options = tfds.builder(name), {"decoders": {"photo": tfds.decode.SkipDecoding()}}
    if name == "swatches":
        theirs = tfds.as_numpy(builder.as_dataset("train", **options))
    else:
        theirs = builder.as_data_source("train", **options)
    expected = {(bytes(row["photo"]), NAMES[row["colour"]]) for row in theirs}
    assert {(x.source.read(), x.label) for x in listing["train"]} == expected


def test_every_command_takes_it(tmp_path):
    data, run = "tfds:swatches", tmp_path / "run"
    record = train(data, run, **{**TINY, "epochs": 40})
    assert record["classes"] == NAMES
    assert json.loads((run / "run.json").read_text())["data"] == data
    assert ke.evaluate(run, data)["accuracy"] == 1
    assert ke.check(data)["splits"] == {"train": 60, "val": 9}
    assert ke.export(run, tmp_path / "model.tflite", precision="int8")["images"] == 9


@pytest.mark.parametrize("name", ["swatches", "png_swatches"])
@pytest.mark.parametrize("paper_crop", [False, True])
def test_decoding_only_the_crop_gives_that_crop(name, paper_crop):
    images = load_splits(list_data(f"tfds:{name}"), paper_framing(32)).train
    augment = Augmentation(size=32, min_area=0.1, lighting=0, flip=False, paper_crop=paper_crop)
    encoded, seed = tf.constant(images.encoded(0)), tf.constant([1, 2], tf.int64)
    crop = augment._crop(
        tf.io.decode_image(encoded), tf.random.stateless_uniform([7], seed)[:4], seed
    )
    expected = tf.image.resize(crop, (32, 32), "bicubic", antialias=True).numpy().clip(0, 255)
    assert np.abs(augment(encoded, seed) - expected).mean() < 1  # JPEG's colour differs at edges


def test_imagenets_wordnet_ids_match_a_checkpoints_classes():
    examples = [Example("", None, f"n{9999 - i:08}", i) for i in range(1000)]
    words = [f"word {i}" for i in range(1000)]
    assert_array_equal(number_labels(examples, words, "", by_index=True), range(1000))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("no_such_set", "has no set 'no_such_set'"),
        ("imagenet2012", "fetch yourself.*downloads/manual.*ILSVRC2012_img_train.tar"),
        ("iris", "no image-classification set"),
    ],
)
def test_a_set_that_cannot_be_used_is_one_message(name, message):
    with pytest.raises(ke.UserError, match=message):
        list_data(f"tfds:{name}")


def test_a_failed_download_says_what_to_do(monkeypatch):
    requests = []

    class Unavailable(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(503)

    server = http.server.HTTPServer(("127.0.0.1", 0), Unavailable)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(FetchedSwatches, "url", f"http://127.0.0.1:{server.server_port}/x.zip")
    with server, pytest.raises(ke.UserError, match=r"Could not download.*tfds build"):
        list_data("tfds:fetched_swatches")
    server.shutdown()
    assert len(requests) == 5
