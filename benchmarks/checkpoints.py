"""Compare our logits with timm's and transformers' for every checkpoint that we load.

    python benchmarks/checkpoints.py PEER_PYTHON [REPOSITORY...]

PEER_PYTHON is an interpreter with torch, timm and transformers. A checkpoint that cannot be
downloaded is replaced by a randomly initialised model, saved by the peer in the same layout.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import keras_effnet as ke
from keras_effnet.modeling.builder import build
from keras_effnet.pretrained.catalog import REPOSITORIES
from keras_effnet.pretrained.loader import locate, read_checkpoint

OTHERS = ["timm/efficientnet_b0.ra_in1k", "google/mobilenet_v1_1.0_224"]
# One odd and one even side, since the two kinds of padding differ by parity.
SHAPE = (161, 192, 3)


def largest_difference(repository: str, peer: str, folder: Path) -> tuple[str, float, float]:
    try:
        source, kind = locate(f"hf://{repository}"), "published"
    except ke.UserError:
        source, kind = folder, "random"
    pixels = np.random.default_rng(0).uniform(0, 255, (2, *SHAPE)).astype("float32")
    np.save(folder / "pixels.npy", pixels)
    script = Path(__file__).with_name("peer_checkpoints.py")
    subprocess.run([peer, script, repository, folder, kind], check=True, stdout=subprocess.DEVNULL)
    start = read_checkpoint(source)
    model = build(start, input_shape=SHAPE, classifier_activation=None)
    expected = np.load(folder / "logits.npy")
    return kind, np.abs(model(pixels) - expected).max(), expected.std()


if __name__ == "__main__":
    worst = 0.0
    for name in sys.argv[2:] or [*REPOSITORIES, *OTHERS]:
        with tempfile.TemporaryDirectory() as scratch:
            weights, difference, spread = largest_difference(name, sys.argv[1], Path(scratch))
        print(f"{name:44} {weights:10} differs by {difference:.1e}; logits spread {spread:.2f}")
        worst = max(worst, difference)
    sys.exit(int(worst > 1e-3))
