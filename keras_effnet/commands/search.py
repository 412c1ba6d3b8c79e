"""`search`: from labelled pictures to the frontier of accuracy against cost."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_effnet.data.sources import Data, list_data
from keras_effnet.data.splits import data_digest, training_classes
from keras_effnet.errors import UserError, require_whole
from keras_effnet.files import PathLike, write_json
from keras_effnet.machine import CORES
from keras_effnet.pretrained.loader import weights_name
from keras_effnet.progress import note
from keras_effnet.training.run_folder import is_url, locked
from keras_effnet.training.settings import Choices
from keras_effnet.tuning.budget import Budget
from keras_effnet.tuning.isolation import Crash, Processes
from keras_effnet.tuning.oracle import Oracle, image_folder, is_worker, run_trials, wait_for_chief
from keras_effnet.tuning.record import (
    TRIAL_FILE,
    Outcome,
    SearchRecord,
    read_outcome,
    require_search_or_empty,
    stored_trials,
)
from keras_effnet.tuning.results import conclude
from keras_effnet.tuning.spaces import Space, space_of
from keras_effnet.tuning.strategies import Scoring, Strategy, strategy_for
from keras_effnet.tuning.study import Study, shared_splits
from keras_effnet.tuning.trials import TrialRunner, parent_of

_MOST_TRIALS = 10_000


def _train(processes: Processes, runner: TrialRunner, strategy: Strategy, number: int) -> None:
    trial = stored_trials(runner.folder)[number]
    outcome = runner.folder / trial.name / TRIAL_FILE
    if not outcome.exists() or read_outcome(outcome).status == "failed":
        job = partial(runner.train, trial, strategy.architecture(trial.values))
        try:
            processes.run(job, f"Trial {number}")
        except Crash as reason:
            runner.study.splits.require_unchanged()  # or no other trial would do better
            write_json(outcome, Outcome(status="failed", reason=str(reason)))


def search(
    data: Data,
    out: PathLike,
    *,
    space: str | Space = "efficientnet",
    trials: int | None = None,
    values: Mapping[str, Any] | None = None,
    weights: PathLike | None = "imagenet",
    max_multiply_adds: float | None = None,
    max_parameters: float | None = None,
    max_megabytes: float | None = None,
    max_milliseconds: float | None = None,
    file_precision: str = "float32",
    cost: str = "multiply-adds",
    target: float | None = None,
    stop_early: bool = True,
    parallel: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    flip: bool = False,
    seed: int = 0,
) -> dict[str, Any]:
    """Train up to `trials` models of `space` that fit the limits, and return them all.

    `values` replaces the choices of some dimensions, as in `{"alpha": [0.25, 0.5]}`. `cost` and
    `target` set the score that steers the architecture space. `parallel` trials run at once.
    Called again with the same `out`, it goes on; only `trials` and `parallel` may then differ.
    """
    space, weights = space_of(space, values), weights_name(weights)
    budget = Budget(
        multiply_adds=max_multiply_adds,
        parameters=max_parameters,
        megabytes=max_megabytes,
        milliseconds=max_milliseconds,
        precision=file_precision,
    )
    choices = Choices(
        epochs=epochs, batch_size=batch_size, learning_rate=learning_rate, flip=flip, seed=seed
    )
    for name, count in {"trials": trials, "parallel": parallel}.items():
        require_whole(name, 1 if count is None else count, 1, _MOST_TRIALS)
    if is_url(out):
        raise UserError("A search needs a folder on a file system as its --out, not a bucket.")
    folder = Path(out).expanduser()

    with ExitStack() as stack:
        listing = list_data(data)
        strategy = strategy_for(space, budget, len(training_classes(listing)), seed)
        scoring, sizes = Scoring.of(strategy, cost, target), strategy.sizes
        if is_worker():
            wait_for_chief(folder)
        else:
            stack.enter_context(locked(folder, require_search_or_empty))
        parent = parent_of(space.family, weights)
        sizes += [parent.architecture.framing.size] if parent else []
        splits = shared_splits(listing, sizes, stack.enter_context(image_folder(folder)), data)
        identity = {
            "space": space.name,
            "classes": splits.class_names,
            "data_digest": data_digest(splits),
            "validation_images": len(splits.validation),
            "settings": {
                "choices": space.dimensions,
                "weights": weights,
                "budget": asdict(budget),
                "cost": cost,
                "target": scoring.target,
                "stop_early": stop_early,
                **asdict(choices),
            },
        }
        record = SearchRecord(folder, identity)
        oracle = Oracle(record, strategy, scoring, trials or strategy.default_trials)
        study = Study(splits, weights, choices)
        runner = TrialRunner(folder.resolve(), study, parent, stop_early)
        processes = stack.enter_context(Processes())
        if not is_worker():
            record.save()
        if oracle.has_work:
            # Much of a trial keeps one core busy. A GPU or a timing wants the machine to itself.
            is_alone = oracle.is_timed or bool(tf.config.list_physical_devices("GPU"))
            note("If this is interrupted, the same command goes on with it.")
            train = partial(_train, processes, runner, strategy)
            run_trials(oracle, train, parallel or (1 if is_alone else min(CORES, 2)))
        return {"search": None, "trials": []} if is_worker() else conclude(record, strategy)
