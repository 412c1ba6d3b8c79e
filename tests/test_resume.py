import errno
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same_weights
from tiny import TINY, few_blocks, train

import keras_effnet as ke
from keras_effnet.architecture.families import mobilenet_v1
from keras_effnet.data.sources import list_data
from keras_effnet.data.splits import load_splits
from keras_effnet.pretrained.loader import starting_point
from keras_effnet.training.callbacks import Progress
from keras_effnet.training.run import open_run
from keras_effnet.training.settings import paper_settings

# Dies by SIGKILL halfway through writing the third checkpoint.
KILLED_WHILE_WRITING = """
import json, os, sys
import numpy as np
from tiny import train

saves, savez = [], np.savez
def dying(path, *arrays, **named):
    savez(path, *arrays, **named)
    saves.append(path)
    if len(saves) == 3:
        os.truncate(path, 1000)
        os.kill(os.getpid(), 9)
np.savez = dying
train(*sys.argv[1:3], **json.loads(sys.argv[3]))
"""


def interrupt_at(monkeypatch, step, number=signal.SIGINT):
    first_time = iter([True])

    def on_train_batch_end(self, batch, logs=None):
        if self.model.step == step and next(first_time, False):
            signal.raise_signal(number)

    monkeypatch.setattr(Progress, "on_train_batch_end", on_train_batch_end)


@pytest.mark.fused_kernels
def test_a_kill_in_mid_write_and_a_signal_in_mid_epoch_lose_nothing(
    run, colours, tmp_path, monkeypatch
):
    out = tmp_path / "run"
    arguments = [sys.executable, "-c", KILLED_WHILE_WRITING, colours, out, json.dumps(TINY)]
    assert (
        subprocess.run(arguments, capture_output=True, cwd=Path(__file__).parent).returncode == -9
    )
    with pytest.raises(ke.UserError, match="add --resume"):
        train(colours, out, **TINY)
    with pytest.raises(ke.UserError, match="epochs was 15 and is now 16"):
        train(colours, out, **{**TINY, "epochs": 16}, resume=True)
    moved = Path(shutil.copytree(colours, tmp_path / "moved"))
    (moved / "train" / "red" / "0.png").rename(moved / "train" / "blue" / "red.png")
    with pytest.raises(ke.UserError, match="other images or labels"):
        train(moved, out, **TINY, resume=True)
    (moved / "train" / "blue" / "red.png").rename(moved / "train" / "red" / "0.png")

    interrupt_at(monkeypatch, 33, signal.SIGTERM)
    with pytest.raises(SystemExit, match="143"):
        train(colours, out, **TINY, resume=True)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    record = train(moved, out, **TINY, resume=True)
    assert record["resumed_from_step"] == 33
    assert record["history"] == json.loads((run / "run.json").read_text())["history"]
    assert_same_weights(out, run)
    assert sorted(p.name for p in out.iterdir()) == sorted(p.name for p in run.iterdir())

    finished = (out / "model.keras").stat().st_mtime_ns
    assert train(colours, out, **TINY, resume=True)["metrics"] == record["metrics"]
    assert (out / "model.keras").stat().st_mtime_ns == finished


def test_rmsprop_and_averaged_weights_resume_exactly(colours, tmp_path, monkeypatch):
    architecture = few_blocks()(mobilenet_v1)(0.25, 32 / 224)
    splits = load_splits(list_data(colours), architecture.framing)
    settings = paper_settings(
        "efficientnet", architecture, len(splits.train), epochs=2, batch_size=16
    )

    def fit(name):
        with open_run(tmp_path / name, resume=True) as run:
            run.build(starting_point(architecture), splits, settings)
            run.start()
            run.fit()
            return run.save()

    fit("whole")
    interrupt_at(monkeypatch, 7)
    with pytest.raises(KeyboardInterrupt):
        fit("broken")
    assert fit("broken")["resumed_from_step"] == 7
    assert_same_weights(tmp_path / "broken", tmp_path / "whole")


def test_a_full_disk_and_a_lost_loss_keep_the_last_checkpoint(colours, tmp_path, monkeypatch):
    checkpoint, savez = tmp_path / "checkpoint.npz", np.savez

    def filling(path, *arrays, **named):
        savez(path, *arrays, **named)
        if checkpoint.exists():
            raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / ".partial-left").mkdir()
    with monkeypatch.context() as patch, pytest.raises(ke.UserError, match="No space left"):
        patch.setattr(np, "savez", filling)
        train(colours, tmp_path, **TINY, resume=True)
    kept = checkpoint.read_bytes()

    def poison(self, batch, logs=None):
        self.model.model.get_layer("logits").bias.assign([np.nan] * 3)

    monkeypatch.setattr(Progress, "on_train_batch_end", poison)
    with pytest.raises(ke.UserError, match=r"finite at step 7.*last good checkpoint"):
        train(colours, tmp_path, **TINY, resume=True)
    assert [path.name for path in tmp_path.iterdir()] == [checkpoint.name]
    assert checkpoint.read_bytes() == kept


def test_resume_never_takes_a_folder_of_something_else(colours):
    with pytest.raises(ke.UserError, match="never overwritten"):
        train(colours, colours / "test", **TINY, resume=True)


def test_a_run_at_a_url_resumes_and_writes_tensorboard_logs(colours, tmp_path, monkeypatch):
    options = {**TINY, "epochs": 2, "resume": True, "tensorboard": True}
    interrupt_at(monkeypatch, 8)
    with pytest.raises(KeyboardInterrupt):
        train(colours, url := f"file://{tmp_path}/run", **options)
    record = train(colours, url, **options)
    assert (record["run"], record["resumed_from_step"]) == (url, 8)
    names = {path.name for path in (tmp_path / "run").iterdir()}
    assert names == {"labels.txt", "logs", "model.keras", "report.html", "run.json"}
    assert list((tmp_path / "run" / "logs" / "validation").glob("events.*"))
