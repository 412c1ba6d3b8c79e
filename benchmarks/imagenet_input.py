"""The rate and memory of the ImageNet recipes' input, from a TFDS set of 500 x 375 JPEGs.

python benchmarks/imagenet_input.py PHOTOS [COUNT]
"""

import io
import resource
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import tensorflow_datasets as tfds
from PIL import Image

from keras_effnet.architecture.families import efficientnet
from keras_effnet.data.folders import pictures_under
from keras_effnet.data.pipeline import training_batches
from keras_effnet.data.sources import list_data
from keras_effnet.data.splits import load_splits
from keras_effnet.training.settings import paper_settings

count = int(sys.argv[2]) if sys.argv[2:] else 2000


def jpeg(path: Path) -> bytes:
    Image.open(path).convert("RGB").resize((500, 375)).save(out := io.BytesIO(), "JPEG", quality=96)
    return out.getvalue()


class Photos(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    pkg_dir_path = tfds.core.Path(__file__).parent

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "image": tfds.features.Image(),
            "label": tfds.features.ClassLabel(num_classes=2),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager: object) -> dict[str, object]:
        return {"train": self._generate_examples()}

    def _generate_examples(self) -> object:
        files = cycle(map(jpeg, islice(pictures_under(Path(sys.argv[1])), 200)))
        for index, file in enumerate(islice(files, count)):
            yield index, {"image": file + str(index).encode(), "label": index % 2}


def memory() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**30


with tempfile.TemporaryDirectory() as tfds.core.constants.DATA_DIR:
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    Photos().download_and_prepare()
    before, start = memory(), time.perf_counter()
    images = load_splits(list_data("tfds:photos"), efficientnet().framing).train
    print(f"Listed {count / (time.perf_counter() - start):.0f} images/s")
    for paper in ("efficientnet", "mobilenet"):
        augment = paper_settings(paper, efficientnet(), count).augmentation
        batches = iter(training_batches(images, augment, batch_size=64, seed=0))
        next(batches)
        start = time.perf_counter()
        rate = sum(len(x) for x, _ in islice(batches, 40)) / (time.perf_counter() - start)
        print(f"{paper}: {rate:.0f} images/s, {memory() - before:.2f} GB more in use")
        del batches
