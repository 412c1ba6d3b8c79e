"""Every command through the command line, with its defaults and the ImageNet weights."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import COLOURS, picture, python, save, write_classes

from keras_effnet_cli.arguments import main

ROOT = Path(__file__).parents[1]
pytestmark = [pytest.mark.end_to_end, pytest.mark.usefixtures("b0_checkpoint")]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text("utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


TUTORIAL = "".join(blocks("tutorial.md", "sh")).splitlines()


@pytest.fixture
def shell(tmp_path):
    """Runs a line as it is typed, in a folder that has `photos`, `new.jpg` and the recipes."""
    write_classes(tmp_path / "photos", 12)
    save(picture(COLOURS["green"], seed=99), tmp_path / "new.jpg")
    (tmp_path / "recipes").symlink_to(ROOT / "recipes")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def run(line):
        result = subprocess.run(line, shell=True, cwd=tmp_path, env=env, capture_output=True)
        assert result.returncode == 0, result.stderr.decode()
        return result.stdout.decode()

    return run


def test_no_command_is_left_out():
    source = Path(__file__).read_text("utf-8") + "\n".join(TUTORIAL)
    assert set(re.findall(r"keras-effnet (\w+)", source)) == set(main.commands)


def test_the_tutorial(shell, tmp_path):
    check, train, predict, evaluate, export, device = map(shell, TUTORIAL)
    assert check.startswith("36 images in 3 classes")
    assert train.startswith("Validation accuracy 100.0%")
    assert "that it was trained on" in evaluate
    assert "The file is not verified" in export  # on so few photos
    assert 4.3e6 < (tmp_path / "model.tflite").stat().st_size < 4.7e6
    assert predict.split()[:2] == ["new.jpg", "green"]
    assert device.startswith("green ")
    assert shell("keras-effnet info model.tflite").startswith(
        "efficientnet-b0: 224 pixels, 3 classes"
    )


def test_the_scripts_on_the_recipes_page(shell, tmp_path):
    for script in blocks("recipes.md", "python"):
        result = python("-c", script, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
    assert json.loads(shell("keras-effnet evaluate run photos --json"))["accuracy"] > 0.6


def test_the_demo(shell, tmp_path):
    record = json.loads(shell("keras-effnet demo --json"))
    assert record["metrics"]["test"]["accuracy"] > 0.95
    assert record["export"]["accuracy"] > 0.94
    assert (tmp_path / "run-demo" / "model.tflite").stat().st_size == record["export"]["bytes"]


def test_a_search_fine_tunes_a_parent_and_cuts_its_trial_from_it(shell, tmp_path):
    values = "--values phi=-4 --values width=1 --values resolution=64"
    (trial,) = json.loads(
        shell(f"keras-effnet search photos --out found {values} --epochs 4 --json")
    )["trials"]
    parent, student = (
        json.loads((tmp_path / run / "run.json").read_bytes())
        for run in ("found/parent", trial["run"])
    )
    assert (parent["model"], parent["metrics"]["validation"]["accuracy"]) == ("efficientnet-b0", 1)
    assert (student["inherited_from"], student["size"]) == ("efficientnet-b0", 64)
    assert student["settings"]["distilled"]


def test_pruning(shell, run):
    assert "times as fast" in shell(f"keras-effnet prune {run} --out fast --epochs 3")
    before, after = (json.loads(shell(f"keras-effnet info {x} --json")) for x in (run, "fast"))
    assert after["parameters"] < 0.5 * before["parameters"]
