"""Whole searches, and the stock tuners, on models that train in seconds."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import keras_tuner
import numpy as np
import pytest
from tiny import few_blocks, search

import keras_effnet as ke
from keras_effnet.architecture.families import mobilenet_v1
from keras_effnet.data.sources import list_data
from keras_effnet.files import write_json
from keras_effnet.pretrained.loader import read_checkpoint
from keras_effnet.training import finetuning
from keras_effnet.training.distillation import RecordedTeacher, Teacher
from keras_effnet.training.settings import Choices, default_settings
from keras_effnet.tuning.isolation import Crash, Processes
from keras_effnet.tuning.record import Trial
from keras_effnet.tuning.study import Study, shared_splits
from keras_effnet.tuning.trials import TrialRunner
from keras_effnet_cli import text

GRID = {"alpha": [0.1, 0.2], "rho": [32 / 224]}


def options(colours, run, out):
    grid = ["--space", "mobilenet", "--values", "alpha=0.1,0.2", "--values", "rho=32/224"]
    return ["search", colours, "--out", out, *grid, "--weights", run, "--epochs", 2, "--json"]


def start(*arguments, **environment):
    line = [sys.executable, Path(__file__).with_name("tiny.py"), *map(str, arguments)]
    return subprocess.Popen(line, stdout=subprocess.PIPE, env=os.environ | environment)


def statuses(out):
    path = out / "search.json"
    return [t["status"] for t in json.loads(path.read_bytes())["trials"]] if path.exists() else []


@pytest.fixture(scope="module")
def resumed(colours, run, tmp_path_factory):
    """A grid that was killed in its second trial and run again, and when its first was saved."""
    out = tmp_path_factory.mktemp("searches") / "grid <b>"
    with start(*options(colours, run, out), "--parallel", 1) as process:
        while statuses(out) != ["finished", "running"]:
            assert process.poll() is None
            time.sleep(0.1)
        process.kill()
    saved = (out / "trial-00" / "model.keras").stat().st_mtime_ns
    same = {"space": "mobilenet", "values": GRID, "weights": run, "epochs": 2}
    return out, search(colours, out, **same), saved


def test_a_killed_grid_loses_and_repeats_nothing(resumed):
    out, result, saved = resumed
    assert sorted(trial["values"]["alpha"] for trial in result["trials"]) == [0.1, 0.2]
    assert (out / "trial-00" / "model.keras").stat().st_mtime_ns == saved
    assert not list(out.glob(".images*"))


def test_the_results_describe_ordinary_runs(resumed, colours):
    out, result, _ = resumed
    for trial in result["trials"]:
        record = json.loads(Path(trial["run"], "run.json").read_bytes())
        assert trial["accuracy"] == record["metrics"]["validation"]["accuracy"]
        assert record["inherited_from"] == "mobilenet-v1-0.25" and record["settings"]["distilled"]
        assert bool(record["settings"]["feature_loss_weight"]) == (trial["values"]["alpha"] == 0.2)
        assert trial["multiply_adds"] == ke.info(trial["run"])["multiply_adds"]
        assert trial["latency_ms"] > 0
    assert ke.evaluate(trial["run"], colours)["accuracy"] == record["metrics"]["test"]["accuracy"]
    assert result["best"]["on_frontier"] and "frontier" in text.searched(result)
    assert 'href="trial-01/report.html"' in (out / "report.html").read_text()


def test_test_images_have_no_say_but_any_other_change_is_refused(resumed, colours, run, tmp_path):
    out, result, _ = resumed
    same = {"space": "mobilenet", "values": GRID, "weights": run, "epochs": 2}
    assert search(colours / "train", out, **same)["trials"] == result["trials"]
    changes = {"values": {**GRID, "alpha": [0.1]}, "max_parameters": 1e6, "seed": 1}
    for name, value in changes.items():
        with pytest.raises(ke.UserError, match=r"Cannot resume.* was .* and is now"):
            search(colours, out, **{**same, name: value})
    with pytest.raises(ke.UserError, match="other images"):
        search(colours / "test", out, **same)
    assert statuses(out) == ["finished"] * 2


def test_a_search_of_format_1_opens_whole(colours, tmp_path):
    stored = Path(__file__).with_name("search-format-1.json")
    shutil.copy(stored, tmp_path / "search.json")
    result = ke.search(colours, tmp_path, space="mobilenet", values=GRID, weights=None)
    finished, stopped = json.loads(stored.read_bytes())["trials"]
    assert result["trials"] == [{**finished, "run": str(tmp_path / "trial-00")}, stopped]


def test_mistakes_are_refused_before_any_training(colours, run, tmp_path):
    with pytest.raises(ke.UserError, match="No model fits the budget"):
        search(colours, tmp_path / "out", max_multiply_adds=1000)
    with pytest.raises(ke.UserError, match="Choose another --space"):
        search(colours, tmp_path / "out", weights=run)
    with pytest.raises(ke.UserError, match="holds no search"):
        search(colours, run)
    assert not (tmp_path / "out").exists()


def test_a_failed_trial_is_recorded_and_retried_next_time(resumed, colours, tmp_path, monkeypatch):
    def first_fails(self, job, title):
        if title == "Trial 0":
            raise Crash("it ran out of <memory>")
        shutil.copytree(resumed[0] / "trial-01", tmp_path / "out" / "trial-01")

    monkeypatch.setattr(Processes, "run", first_fails)
    result = search(colours, tmp_path / "out", space="mobilenet", values=GRID, weights=None)
    outcomes = [(t["status"], t["on_frontier"], bool(t["run"])) for t in result["trials"]]
    assert outcomes == [("failed", False, False), ("finished", True, True)]
    assert "out of &lt;memory&gt;" in (tmp_path / "out" / "report.html").read_text()

    def works(self, job, title):
        titles.append(title)
        shutil.copytree(resumed[0] / "trial-00", tmp_path / "out" / "trial-00", dirs_exist_ok=True)

    titles = []
    monkeypatch.setattr(Processes, "run", works)
    result = search(colours, tmp_path / "out", space="mobilenet", values=GRID, weights=None)
    assert titles == ["Trial 0"]
    assert [(t["status"], t["reason"]) for t in result["trials"]] == [("finished", None)] * 2


@pytest.mark.parametrize(
    ("job", "reason"),
    [(partial(bytearray, 2**60), "out of memory"), (partial(os._exit, 7), "exit status 7")],
)
def test_a_job_that_dies_leaves_its_reason(job, reason):
    with Processes() as processes, pytest.raises(Crash, match=reason):
        processes.run(job, "Job")


@few_blocks()
def test_a_trial_far_behind_stops_early(colours, tmp_path):
    splits = shared_splits(list_data(colours), [32])
    study = Study(splits, None, Choices(epochs=6, learning_rate=1e-8))
    figures = {"values": {}, "multiply_adds": 1, "parameters": 1}
    leader = Trial(number=0, status="finished", accuracy=1.0, curve=[1.0] * 6, **figures)
    write_json(tmp_path / "search.json", {"trials": [vars(leader)]})
    TrialRunner(tmp_path, study, None, True).train(
        Trial(number=1, **figures), mobilenet_v1(0.1, 32 / 224)
    )
    assert [path.name for path in (tmp_path / "trial-01").iterdir()] == ["trial.json"]
    outcome = json.loads((tmp_path / "trial-01" / "trial.json").read_bytes())
    assert (outcome["status"], len(outcome["curve"])) == ("stopped", 2)


def test_recorded_labels_are_the_teachers_at_any_size_and_step(colours, run, tmp_path):
    study = Study(shared_splits(list_data(colours), [48]), str(run), Choices(mixup=0.3))
    teacher, splits = read_checkpoint(run), study.at_size(32)
    settings = default_settings(teacher, splits, study.choices)
    augment = replace(settings.augmentation, min_area=0.75)
    settings = replace(settings, augmentation=augment, feature_loss_weight=1.0)
    live, _ = finetuning.datasets(splits, settings, teacher=Teacher.of(teacher, splits, settings))
    RecordedTeacher.record(tmp_path / "labels.npy", live, 3)
    student = replace(teacher, source_features=(7, 2, 7))
    larger = replace(settings, augmentation=replace(settings.augmentation, size=48))
    recorded = RecordedTeacher(tmp_path / "labels.npy", student, larger)
    later, _ = finetuning.datasets(study.splits, settings, start=2, teacher=recorded)
    (small, expected), (large, found) = next(iter(live.skip(2))), next(iter(later))
    np.testing.assert_allclose(found.labels, expected.labels, atol=1e-3)
    np.testing.assert_allclose(found.features, expected.features.numpy()[:, [7, 2, 7]], 1e-3, 1e-3)
    np.testing.assert_allclose(np.mean(large, (1, 2)), np.mean(small, (1, 2)), atol=2)


@few_blocks()
def test_a_trial_begun_with_other_defaults_starts_again(colours, tmp_path):
    splits, figures = shared_splits(list_data(colours), [32]), {"multiply_adds": 1, "parameters": 1}
    for epochs in (1, 2):
        runner = TrialRunner(tmp_path, Study(splits, None, Choices(epochs=epochs)), None, False)
        runner.train(Trial(number=0, values={}, **figures), mobilenet_v1(0.1, 32 / 224))
        outcome = tmp_path / "trial-00" / "trial.json"
        assert len(json.loads(outcome.read_bytes())["curve"]) == epochs
        outcome.unlink()


@pytest.mark.end_to_end
def test_a_chief_and_two_workers_share_a_search(colours, run, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    cluster = {
        "KERASTUNER_ORACLE_IP": "127.0.0.1",
        "KERASTUNER_ORACLE_PORT": port,
        "no_proxy": "127.0.0.1",
    }
    line = [*options(colours, run, tmp_path / "out"), "--parallel", 1]
    processes = [start(*line, KERASTUNER_TUNER_ID=x, **cluster) for x in ("chief", "a", "b")]
    try:
        chief, *workers = (json.loads(p.communicate(timeout=400)[0]) for p in processes)
    finally:
        for process in processes:
            process.kill()
    assert sorted((t["values"]["alpha"], t["status"]) for t in chief["trials"]) == [
        (0.1, "finished"),
        (0.2, "finished"),
    ]
    assert [worker["trials"] for worker in workers] == [[], []]


@pytest.mark.parametrize(
    ("tuner", "limit"),
    [
        (keras_tuner.RandomSearch, {"max_trials": 2}),
        (keras_tuner.GridSearch, {}),
        (keras_tuner.BayesianOptimization, {"max_trials": 2, "num_initial_points": 1}),
        (keras_tuner.Hyperband, {"max_epochs": 2, "factor": 2}),
    ],
)
@few_blocks()
def test_stock_tuners(colours, tmp_path, monkeypatch, tuner, limit):
    sizes, datasets = set(), finetuning.datasets

    def noting(*arguments, **options):
        made = datasets(*arguments, **options)
        sizes.update(batches.element_spec[0].shape[1] for batches in made)
        return made

    monkeypatch.setattr(finetuning, "datasets", noting)
    values = {"alpha": [0.1], "rho": [24 / 224, 1]}
    budget = ke.Budget(multiply_adds=1e6)
    hypermodel = ke.HyperModel(colours, "mobilenet", values=values, weights=None, budget=budget)
    objective = keras_tuner.Objective("score", "max")
    found = tuner(hypermodel, objective, seed=1, directory=tmp_path, **limit)
    found.search(epochs=1, verbose=0)
    assert {trial.status for trial in found.oracle.trials.values()} == {"COMPLETED"}
    assert sizes == {24}
    assert ke.describe(found.get_best_models()[0]).architecture.framing.size == 24
