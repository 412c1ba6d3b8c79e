"""Peak memory and time of one epoch of `keras-effnet train` on large made-up collections.

    python benchmarks/memory.py

It needs about 3 GB of temporary disk. The many-files case uses a small model, to finish in minutes.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

SMALL_MODEL = ["--alpha", "0.25", "--weights", "none", "--size", "96"]
CASES = {
    "10,000 files": (10_000, (160, 120), SMALL_MODEL),
    "100,000 files": (100_000, (160, 120), SMALL_MODEL),
    "2,000 twelve-megapixel photos": (2000, (4000, 3000), []),
}


def write_photos(folder: Path, count: int, size: tuple[int, int]) -> None:
    def write(index: int) -> None:
        blocks = np.random.default_rng(index).integers(128, size=(12, 16, 3), dtype="uint8")
        blocks[..., index % 3] += 127
        photo = Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST)
        photo.save(folder / str(index % 3) / f"{index}.jpg")

    for name in range(3):
        (folder / str(name)).mkdir(parents=True)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, range(count)))


if __name__ == "__main__":
    for title, (count, size, options) in CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            write_photos(data := Path(scratch, "data"), count, size)
            arguments = ["train", data, "--out", Path(scratch, "run"), "--epochs", "1", *options]
            start = time.perf_counter()
            child = subprocess.Popen([sys.executable, "-m", "keras_effnet_cli", *arguments])
            _, status, usage = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - start
            print(f"{title}: exit {status}, {usage.ru_maxrss / 2**20:.1f} GB, {seconds:.0f} s")
