"""Images a second in `model.fit`, against keras.applications. Run nothing else meanwhile.

    python benchmarks/training_step.py [--models b0 b3 mobilenet] [--batch-size 16]

Each contender gets a process of its own, the same optimiser and the same arrays.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from itertools import pairwise

CONTENDERS = {
    "keras.applications": ("applications", "0"),
    "keras.applications, oneDNN": ("applications", "1"),
    "keras_effnet, oneDNN": ("ours", "1"),
}


def measure(library: str, name: str, batch_size: int, steps: int) -> dict[str, float]:
    import keras
    import numpy as np

    import keras_effnet as ke

    ours, stock = {
        "b0": (lambda: ke.EfficientNet(0), keras.applications.EfficientNetB0),
        "b3": (lambda: ke.EfficientNet(3), keras.applications.EfficientNetB3),
        "mobilenet": (ke.MobileNetV1, keras.applications.MobileNet),
    }[name]
    times = [time.perf_counter()]
    model = ours() if library == "ours" else stock(weights=None)
    model.compile("adamw", "sparse_categorical_crossentropy")
    random = np.random.default_rng(0)
    images = random.uniform(0, 255, (batch_size, *model.input_shape[1:])).astype("float32")
    batches = ((images, random.integers(1000, size=batch_size)) for _ in range(steps + 2))
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: times.append(time.perf_counter())
    )
    model.fit(batches, steps_per_epoch=steps + 2, callbacks=[clock], shuffle=False, verbose=0)
    first, _, *rest = (later - earlier for earlier, later in pairwise(times))
    return {
        "rate": batch_size / statistics.median(rest),
        "first_step": first,
        "memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["b0", "b3", "mobilenet"])
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--library", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.library:
        print(
            json.dumps(measure(options.library, *options.models, options.batch_size, options.steps))
        )
        return
    for name in options.models:
        results = {}
        for title, (library, onednn) in CONTENDERS.items():
            command = [sys.executable, *sys.argv, "--library", library, "--models", name]
            environment = {**os.environ, "TF_ENABLE_ONEDNN_OPTS": onednn}
            child = subprocess.run(command, env=environment, capture_output=True, check=True)
            results[title] = json.loads(child.stdout)
        for title, result in results.items():
            ratio = results["keras_effnet, oneDNN"]["rate"] / result["rate"]
            print(
                f"{name:10}{title:28}{result['rate']:6.1f} images/s  we are {ratio:.2f}x  "
                f"first step {result['first_step']:4.1f} s  peak {result['memory']:.1f} GB"
            )


if __name__ == "__main__":
    main()
