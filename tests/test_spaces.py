"""Spaces, budgets and the choice of trials. Nothing here trains."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_effnet as ke
from keras_effnet.architecture.families import efficientnet
from keras_effnet.pretrained.loader import read_checkpoint
from keras_effnet.tuning import budget as budgets
from keras_effnet.tuning.record import Trial
from keras_effnet.tuning.results import mark_frontier
from keras_effnet.tuning.spaces import SPACES, space_of
from keras_effnet.tuning.strategies import Scoring, strategy_for
from keras_effnet.tuning.trials import clear_leader
from keras_effnet_cli import parsing


def planner(space, values=None, **limits):
    return strategy_for(space_of(space, values), ke.Budget(**limits), classes=1000, seed=0)


def played(strategy, wanted, accuracy=lambda values: 0.5, trials=()):
    trials = list(trials)
    while values := strategy.propose(trials, wanted):
        spent, right = ke.cost(strategy.architecture(values)), accuracy(values)
        figures = {"multiply_adds": spent.multiply_adds, "parameters": spent.parameters}
        figures |= {"status": "finished", "accuracy": right, "score": right}
        trials.append(Trial(number=len(trials), values=values, **figures))
    return trials


def test_the_mobilenet_grid_is_the_papers():
    strategy = planner("mobilenet")
    trials = played(strategy, strategy.default_trials)
    found = {(t.values["alpha"], round(224 * t.values["rho"])): t.multiply_adds for t in trials}
    assert found.keys() == {(a, n) for a in (0.25, 0.5, 0.75, 1) for n in (128, 160, 192, 224)}
    assert (found[1, 224], round(found[1, 160] / 1e5)) == (568_740_352, 2907)


def test_eight_efficientnets_reach_from_far_below_b0_to_above_it():
    costs = [trial.multiply_adds for trial in played(planner("efficientnet"), 8)]
    assert costs[0] == 385_814_752 and min(costs) < costs[0] / 20
    assert max(costs) == ke.cost(efficientnet(1).at_size(224)).multiply_adds


def test_compound_scales_the_winner_of_its_grid():
    def likes(values):
        return float((values["alpha"], values["beta"]) == (1.4, 1.1))

    trials = played(strategy := planner("compound"), 99, likes)
    for x in (trial.values for trial in trials):
        assert x["alpha"] * x["beta"] ** 2 * x["gamma"] ** 2 == pytest.approx(2, abs=0.1)
    assert [t.values["phi"] for t in trials] == [1] * 11 + [2, 3]
    assert [likes(t.values) for t in trials[-2:]] == [1, 1]
    assert strategy.propose([*trials[:10], replace(trials[10], status="running")], 99) is None
    assert [t.values["phi"] for t in played(strategy, 3)] == [1, 1, 2]


def test_evolution_starts_at_b0_and_climbs():
    def likes(values):
        return sum(values[f"stage{n}_kernel"] == 5 for n in range(1, 8)) / 7

    trials = played(strategy := planner("architecture"), 40, likes)
    assert (
        replace(strategy.architecture(trials[0].values), name="efficientnet-b0") == efficientnet()
    )
    assert max(trial.score for trial in trials) >= 6 / 7


def test_the_score_is_the_papers():
    scoring = Scoring.of(planner("architecture"), "multiply-adds", None)
    assert scoring.factor(efficientnet(1)) == pytest.approx((686_802_832 / 400e6) ** -0.07)


@pytest.mark.parametrize("space", SPACES)
def test_trials_fit_the_budget_never_repeat_and_follow_from_those_before(space):
    limits = {"multiply_adds": 60e6, "parameters": 3.5e6}
    trials = played(planner(space, **limits), 6)
    assert len({str(trial.values) for trial in trials}) == len(trials) >= 4
    assert all(t.multiply_adds <= 60e6 and t.parameters <= 3.5e6 for t in trials)
    assert played(planner(space, **limits), 6, trials=trials[:3]) == trials


def test_a_latency_budget_times_only_a_few(monkeypatch):
    timed = set()

    def latency(architecture):
        timed.add(architecture)
        return ke.cost(architecture).multiply_adds / 1e8

    monkeypatch.setattr(budgets, "latency_of", latency)
    trials = played(planner("efficientnet", milliseconds=0.5), 8)
    assert max(trial.multiply_adds for trial in trials) == pytest.approx(50e6, rel=0.2)
    assert all(trial.multiply_adds <= 50e6 for trial in trials)
    assert len(timed) < 20


@pytest.mark.parametrize(
    ("space", "values", "message"),
    [
        ("mobilnet", None, "space must be one of"),
        ("mobilenet", {"phi": [1]}, "'alpha', 'rho'"),
        ("mobilenet", {"rho": [160]}, "rho must be a number from"),
        ("mobilenet", {"alpha": []}, "at least one"),
        ("efficientnet", {"resolution": [0.5]}, "whole numbers"),
        ("architecture", {"stage2_kernel": [4]}, "kernel must be"),
        ("compound", {"alpha": [2], "beta": [1.4]}, "go together"),
    ],
)
def test_bad_spaces(space, values, message):
    with pytest.raises(ke.UserError, match=message):
        played(planner(space, values), 1)


def test_the_largest_model_within_a_budget():
    model = ke.largest_model("mobilenet-v1", ke.Budget(multiply_adds=20e6), classes=5)
    assert 15e6 < ke.cost(model).multiply_adds <= 20e6
    assert model.output_shape == (None, 5)
    members = [efficientnet(phi) for phi in range(8)]
    assert ke.Budget(parameters=9_109_994).largest(members) == members[2]
    with pytest.raises(ke.UserError, match=r"No model fits.*5,288,548 parameters, over 1,000"):
        ke.Budget(parameters=1000).largest(members)


@pytest.mark.parametrize("precision", ["float32", "float16", "int8"])
def test_a_files_size_is_closely_bounded(run, tmp_path, precision):
    written = ke.export(run, tmp_path / "model.tflite", precision=precision)["bytes"]
    bound = budgets.most_bytes(read_checkpoint(run).architecture, precision)
    assert 0.8 * bound < written <= bound


def trial(accuracy, multiply_adds, latency=1, **fields):
    figures = {"accuracy": accuracy, "multiply_adds": multiply_adds, "latency_ms": latency}
    return Trial(number=0, values={}, parameters=0, **{"status": "finished", **figures, **fields})


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=1, max_size=8))
def test_the_frontier_is_just_the_unbeaten(points):
    trials = [trial(*point) for point in points]
    mark_frontier([*trials, unfinished := trial(9, 0, 0, status="stopped")])
    for own, marked in zip(points, trials, strict=True):
        rivals = [p for p in points if p[0] >= own[0] and p[1] <= own[1] and p[2] <= own[2]]
        assert marked.on_frontier == (set(rivals) == {own})
    assert not unfinished.on_frontier


def test_only_a_trial_far_behind_a_cheaper_one_is_stopped():
    leader = trial(0.9, 100, curve=[0.5, 0.7, 0.8, 0.9, 0.9, 0.9])
    assert clear_leader([0.3, 0.4, 0.4], 6, 100, [leader], images=100) is leader
    assert not clear_leader([0.3, 0.4, 0.4], 6, 99, [leader], images=100)
    assert not clear_leader([0.3, 0.4, 0.4], 6, 100, [leader], images=5)
    assert not clear_leader([0.5, 0.7, 0.72], 6, 100, [leader], images=100)
    assert not clear_leader([0.1], 6, 100, [leader], images=100)
    assert not clear_leader([0.1] * 6, 6, 100, [leader], images=100)


def test_numbers_as_people_type_them():
    texts = ("2500000", "2,500,000", "2_500_000", "2.5e6", "2.5M", " 2500 k", "2.5e+06")
    assert set(map(parsing.count, texts)) == {2.5e6}
    with pytest.raises(ValueError, match="not a number"):
        parsing.count("2,5M")
    given = ("alpha=0.5, 1", "rho = 112/224,")
    assert parsing.dimensions(None, None, given) == {"alpha": [0.5, 1], "rho": [0.5]}
