import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import keras
import pytest
import tensorflow as tf
from helpers import assert_same_weights
from tiny import TINY, few_blocks, train

import keras_effnet as ke
from keras_effnet.training.hardware import best_precision, find_hardware
from keras_effnet.training.optimizers import FusedAdamW, PaperRMSprop

pytestmark = pytest.mark.fused_kernels
SHORT = {**TINY, "epochs": 3, "batch_size": 40}


def start(colours, out, notes, options, *more, environment=None):
    script = Path(__file__).with_name("replicated.py")
    command = [sys.executable, script, colours, out, notes, json.dumps(options), *more]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env={**os.environ, **(environment or {})}, **pipes)


def ended(*processes):
    try:
        return [(*process.communicate(timeout=400), process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()


def workers(colours, folder, *options):
    with socket.socket() as first, socket.socket() as second:
        first.bind(("127.0.0.1", 0))
        second.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{s.getsockname()[1]}" for s in (first, second)]}

    def worker(index):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        environment = {"TF_CONFIG": config, "no_proxy": "127.0.0.1,localhost"}
        files = folder / f"run{index}", folder / f"notes{index}"
        return start(colours, *files, options[index], environment=environment)

    return ended(worker(0), worker(1))


@pytest.fixture(scope="module")
def alone(colours, tmp_path_factory):
    """One device, taking each batch in two halves."""
    return train(colours, tmp_path_factory.mktemp("alone"), **SHORT, accumulation=2)


def test_two_devices_make_the_update_that_one_does(alone, colours, tmp_path):
    [(output, errors, code)] = ended(
        start(colours, tmp_path / "run", tmp_path / "notes", SHORT, "virtual")
    )
    assert code == 0, errors
    notes = json.loads((tmp_path / "notes").read_text())
    assert json.loads(output)["hardware"]["replicas"] == len(notes["sums"]) == 2
    assert notes["sums"][0] == notes["sums"][1]
    assert notes["counted"] == [alone["images"]["validation"]] * 3
    assert_same_weights(tmp_path / "run", Path(alone["run"]), atol=1e-5)


@pytest.mark.end_to_end
def test_two_devices_with_xla_float16_and_accumulation(colours, tmp_path):
    options = {**SHORT, "epochs": 1, "precision": "float16", "xla": True, "accumulation": 2}
    [(_, errors, code)] = ended(
        start(colours, tmp_path / "run", tmp_path / "notes", options, "virtual")
    )
    assert code == 0, errors
    assert "2 CPU devices, in float16, with XLA" in errors
    first, second = json.loads((tmp_path / "notes").read_text())["sums"]
    assert first == second
    model = keras.saving.load_model(tmp_path / "run" / "model.keras")
    assert {layer.dtype_policy.name for layer in model.layers} == {"float32"}


@pytest.mark.end_to_end
def test_two_workers_lose_one_resume_and_match_one_device(alone, colours, tmp_path):
    options = {**SHORT, "resume": True}
    steps = alone["settings"]["steps_per_epoch"]
    (_, errors, code), _ = workers(colours, tmp_path, options, {**options, "dies_at": 2 * steps})
    assert code != 0
    assert "Lost contact" in errors

    results = workers(colours, tmp_path, options, options)
    assert [code for *_, code in results] == [0, 0], results
    chief, other = (json.loads(output) for output, *_ in results)
    assert (chief["resumed_from_step"], other["run"]) == (steps, None)
    assert not (tmp_path / "run1").exists()
    notes = [json.loads((tmp_path / f"notes{index}").read_text()) for index in range(2)]
    assert notes[0] == notes[1]
    assert notes[0]["counted"] == [alone["images"]["validation"]] * 2
    assert_same_weights(tmp_path / "run0", Path(alone["run"]), atol=1e-5)


@pytest.mark.parametrize("optimizer", [FusedAdamW, PaperRMSprop])
@few_blocks()
def test_the_whole_step_compiles_under_xla_with_static_shapes(optimizer):
    scaling = ke.Scaling(depth=0.3, width=0.1, resolution=32 / 224)
    model = ke.EfficientNet(scaling=scaling, classes=3, dtype="mixed_bfloat16")
    model.compile(optimizer(0.01), "categorical_crossentropy")
    steps = ke.Trainer(model, accumulation=2, average=0.99).steps
    compiled = tf.function(steps.on_replica, jit_compile=True, autograph=False)
    batch = tf.zeros((4, 32, 32, 3)), tf.one_hot([0, 1, 2, 0], 3), tf.constant(0, tf.int64)
    program = compiled.experimental_get_compiler_ir(*batch)(stage="hlo")
    assert "bf16[2,16,16,8]" in program
    assert "[<=" not in program  # how XLA prints a dynamic dimension


@pytest.mark.parametrize(
    ("device", "capabilities", "expected"),
    [
        ("cpu", [], "float32"),
        ("tpu", [], "bfloat16"),
        ("gpu", [(9, 0), (8, 6)], "bfloat16"),
        ("gpu", [(8, 0), (7, 5)], "float16"),
        ("gpu", [(6, 1)], "float32"),
    ],
)
def test_precision_follows_the_hardware(device, capabilities, expected):
    assert best_precision(device, capabilities) == expected


@pytest.mark.parametrize("device", ["gpu", "tpu"])
def test_an_absent_device_is_an_error(device, colours, tmp_path):
    if find_hardware().device == device:
        pytest.skip(f"this machine has a {device}")
    with pytest.raises(ke.UserError, match=f"finds no {device.upper()}"):
        train(colours, tmp_path / "run", **TINY, device=device)


@pytest.mark.parametrize("config", ["{oops", "[1]", '{"cluster": {"worker": ["a:1"]}}'])
def test_a_bad_tf_config_is_named(config, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", config)
    with pytest.raises(ke.UserError, match="TF_CONFIG is not like"):
        find_hardware()


def test_a_batch_must_divide_into_its_parts(colours, tmp_path):
    with pytest.raises(ke.UserError, match="multiple of 3"):
        train(colours, tmp_path / "run", **SHORT, accumulation=3)
