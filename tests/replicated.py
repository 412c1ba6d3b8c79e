"""Run by `test_distribution.py`: trains on two devices or as one of two workers.

python replicated.py DATA OUT NOTES OPTIONS [virtual]
"""

import json
import os
import sys

import tensorflow as tf
from tiny import train

from keras_effnet.training.run import Run
from keras_effnet.training.trainer import Trainer

data, out, notes, options, *virtual = sys.argv[1:]
options, counted = json.loads(options), []
if virtual:
    halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
fit, evaluate, dies_at = Run.fit, Trainer.evaluate, options.pop("dies_at", None)


def counting(trainer, *arguments, **named):
    if trainer.step == dies_at:
        os.kill(os.getpid(), 9)
    logs = evaluate(trainer, *arguments, **named)
    counted.append(trainer.totals[2])
    return logs


def noting(run):
    fit(run)
    strategy = run.trainer.distribute_strategy
    copies = [strategy.experimental_local_results(w.value) for w in run.model.weights]
    sums = [
        [float(tf.reduce_sum(copy)) for copy in replica] for replica in zip(*copies, strict=True)
    ]
    with open(notes, "w") as file:  # noqa: PTH123
        json.dump({"sums": sums, "counted": counted}, file)


Run.fit, Trainer.evaluate = noting, counting
print(json.dumps(train(data, out, **options)))
