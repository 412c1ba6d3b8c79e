"""Finds the devices to train on, and the precision that suits them."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf

from keras_effnet.data.pipeline import Shard, plain_errors
from keras_effnet.errors import UserError, require_choice

DEVICES = ("cpu", "gpu", "tpu")
POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16", "float16": "mixed_float16"}


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """Where and how a run computes. Only the chief of several workers writes files."""

    strategy: tf.distribute.Strategy
    device: str
    precision: str
    xla: bool
    workers: int = 1
    is_chief: bool = True

    @property
    def replicas(self) -> int:
        return self.strategy.num_replicas_in_sync

    @property
    def policy(self) -> str:
        return POLICIES[self.precision]

    @property
    def steps_per_execution(self) -> int:
        return 32 if self.device == "tpu" else 1

    def summary(self) -> dict[str, Any]:
        names = ("device", "replicas", "workers", "precision", "xla")
        return {name: getattr(self, name) for name in names}

    def __str__(self) -> str:
        spread = f" across {self.workers} workers" * (self.workers > 1)
        kind = self.device.upper() + " devices" * (self.replicas > 1)
        return f"{self.replicas} {kind}{spread}, in {self.precision}{', with XLA' * self.xla}"

    @contextmanager
    def naming_lost_workers(self) -> Iterator[None]:
        errors = tf.errors
        try:
            with plain_errors():
                yield
        except (errors.UnavailableError, errors.AbortedError, errors.CancelledError) as error:
            if self.workers == 1:
                raise
            raise UserError(
                "Lost contact with another worker. Start them all again with --resume."
            ) from error

    def from_chief(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The chief's arrays, on every worker. All must call this together."""
        if self.workers == 1:
            return list(arrays)
        flat = np.concatenate([np.ravel(array) for array in arrays], dtype="float64")
        flat = self._sum(flat if self.is_chief else np.zeros_like(flat))
        parts = np.split(flat, np.cumsum([array.size for array in arrays])[:-1])
        return [p.reshape(a.shape).astype(a.dtype) for p, a in zip(parts, arrays, strict=True)]

    def anyone(self, flag: bool) -> bool:
        """Whether any worker raised its `flag`. All must call this together."""
        return flag if self.workers == 1 else bool(self._sum(np.array([flag], "float64"))[0])

    def _sum(self, values: np.ndarray) -> np.ndarray:
        def once_a_worker(context: Any) -> tf.Tensor:
            is_first = context.replica_id_in_sync_group % (self.replicas // self.workers) == 0
            return tf.constant(values * is_first)

        spread = self.strategy.experimental_distribute_values_from_function(once_a_worker)
        return self.strategy.reduce("SUM", spread, axis=None).numpy()


def distributed(strategy: tf.distribute.Strategy, make: Callable[[Shard], tf.data.Dataset]) -> Any:
    """`make`'s batches for this worker's shard, dealt out to its devices."""

    def for_worker(context: tf.distribute.InputContext) -> tf.data.Dataset:
        workers = context.num_input_pipelines
        devices = context.num_replicas_in_sync // workers
        return make(Shard(context.input_pipeline_id, workers, devices))

    return strategy.distribute_datasets_from_function(for_worker)


def best_precision(device: str, capabilities: Sequence[tuple[int, int]] = ()) -> str:
    """NVIDIA's compute capability 8 brought bfloat16, and 7 fast float16."""
    oldest = min((major for major, _ in capabilities), default=0)
    if device == "tpu" or oldest >= 8:
        return "bfloat16"
    return "float16" if oldest == 7 else "float32"


def _cluster() -> tuple[int, bool]:
    """The number of workers in TF_CONFIG, and whether this process is their chief."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        if not config.get("cluster"):
            return 1, True
        cluster, role, index = config["cluster"], config["task"]["type"], config["task"]["index"]
        if cluster.keys() - {"chief", "worker"} or not 0 <= int(index) < len(cluster[role]):
            raise ValueError("only a chief and workers can take part, and the task must be one")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        example = '{"cluster": {"worker": ["a:2222"]}, "task": {"type": "worker", "index": 0}}'
        raise UserError(f"TF_CONFIG is not like {example}: {error}.") from error
    leader = "chief" if "chief" in cluster else "worker"
    return sum(map(len, cluster.values())), (role, int(index)) == (leader, 0)


def _present() -> list[str]:
    """The kinds of device here, the best last."""
    has_tpu = "TPU_NAME" in os.environ or tf.config.list_physical_devices("TPU")
    return ["cpu"] + ["gpu"] * bool(tf.config.get_visible_devices("GPU")) + ["tpu"] * bool(has_tpu)


@cache
def _strategy(device: str, workers: int) -> tf.distribute.Strategy:
    """Made once, since a process can join its cluster only once."""
    if device == "tpu":
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(os.getenv("TPU_NAME", "local"))
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        return tf.distribute.TPUStrategy(resolver)
    if device == "cpu" and tf.config.get_visible_devices("GPU"):
        tf.config.set_visible_devices([], "GPU")
    if workers > 1:
        return tf.distribute.MultiWorkerMirroredStrategy()
    names = [found.name for found in tf.config.list_logical_devices(device.upper())]
    return tf.distribute.MirroredStrategy(names) if names[1:] else tf.distribute.get_strategy()


def find_hardware(
    device: str | None = None, precision: str | None = None, xla: bool | None = None
) -> Hardware:
    """All the devices of the best kind here, or of the kind `device`, and any TF_CONFIG cluster.

    Call it before TensorFlow computes anything.
    """
    require_choice("device", device, (None, *DEVICES))
    require_choice("precision", precision, (None, *POLICIES))
    present, (workers, is_chief) = _present(), _cluster()
    if (device := device or present[-1]) not in present:
        advice = {
            "gpu": 'Check the driver, and pip install "tensorflow[and-cuda]"',
            "tpu": "Set TPU_NAME",
        }
        raise UserError(
            f"TensorFlow finds no {device.upper()}. {advice[device]}, or leave out --device."
        )
    try:
        strategy = _strategy(device, workers)
    except (RuntimeError, ValueError, ImportError, tf.errors.OpError) as error:
        raise UserError(
            f"Could not set up the {device.upper()} devices, which must be done before TensorFlow "
            f"computes anything: {str(error).splitlines()[0]}"
        ) from error
    gpus = tf.config.get_visible_devices("GPU") if device == "gpu" else []
    details = map(tf.config.experimental.get_device_details, gpus)
    capabilities = [detail.get("compute_capability", (0, 0)) for detail in details]
    return Hardware(
        strategy=strategy,
        device=device,
        precision=precision or best_precision(device, capabilities),
        # On a CPU, XLA's convolutions are several times slower than oneDNN's.
        xla=device == "tpu" or (device == "gpu" if xla is None else xla),
        workers=workers,
        is_chief=is_chief,
    )
