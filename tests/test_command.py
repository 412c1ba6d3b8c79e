import inspect
import json

import pytest
from helpers import command, python

import keras_effnet as ke
from keras_effnet_cli import text
from keras_effnet_cli.arguments import main


def test_help_needs_no_keras():
    result = python("-X", "importtime", "-m", "keras_effnet_cli", "train", "--help")
    assert "--batch-size" in result.stdout
    assert "numpy" not in result.stderr


@pytest.mark.parametrize("name", main.commands)
def test_each_command_is_a_function_with_the_same_options(name):
    options = {parameter.name for parameter in main.commands[name].params}
    assert options - {"as_json", "verbose"} == set(inspect.signature(getattr(ke, name)).parameters)


def test_json_is_alone_on_standard_output(run, colours, tmp_path):
    options = ["--weights", run, "--epochs", 1, "--json"]
    result = command("train", colours, "--out", tmp_path / "run", *options)
    assert json.loads(result.stdout)["images"]["test"] == 24
    assert "Epoch 1/1" in result.stderr
    assert not any(noise in result.stderr for noise in ("absl", "oneDNN", "XLA", "Warning"))


def test_predict_prints_labels(run, colours):
    result = command("predict", run, colours / "test" / "red", "--json")
    assert [row["label"] for row in json.loads(result.stdout)] == ["red"] * 8


def test_a_mistake_is_one_message(tmp_path):
    result = command("train", tmp_path / "nowhere", "--out", tmp_path / "run")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == f"Error: There is no folder or file {tmp_path / 'nowhere'}.\n"


def test_info_shows_types_stages_and_the_saving(run):
    shown = text.information(ke.info("mobilenet-v1"))
    assert all(part in shown for part in ("568,740,352", "94.86%", "stage 5", "8.6 times"))
    assert ke.info(run)["classes"] == 3
