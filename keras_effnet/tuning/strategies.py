"""Chooses each next trial from those so far alone, which is what lets any search resume."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from keras_effnet.architecture.cost import cost
from keras_effnet.architecture.description import Architecture
from keras_effnet.errors import require_choice, require_number
from keras_effnet.tuning.budget import Budget, latency_of
from keras_effnet.tuning.record import Trial
from keras_effnet.tuning.spaces import ArchitectureSpace, CompoundSpace, Space, Values

# Each trial's share of the family's multiply-adds or, under a budget, of the most that fit.
_RUNGS = (1, 1 / 2, 1 / 4, 1 / 16, 1 / 4, 1 / 8, 2, 1 / 32, 1 / 2, 1 / 8, 1 / 16, 4)
_RUNGS_IN_BUDGET = (1, 1, 1 / 4, 1 / 2, 1, 1 / 8, 1, 1 / 2)
_MUTATIONS, _MUTATION_TRIES = 6, 300
_EXPONENT, _PAPER_TARGET = -0.07, 400e6


def _shortfall(found: Architecture, family: Architecture) -> float:
    """A guess at the error. Going beyond the checkpoint gains less than falling short loses."""
    width, side, depth = (
        max(ratio, ratio**0.5)
        for ratio in (
            family.blocks[-1].channels / found.blocks[-1].channels,
            family.framing.size / found.framing.size,
            len(family.blocks) / len(found.blocks),
        )
    )
    return 1.2 * width + side + depth


@dataclass
class Strategy:
    """A ladder of costs, with the most promising shape not yet tried on each rung."""

    space: Space
    budget: Budget
    classes: int
    seed: int

    def architecture(self, values: Values) -> Architecture:
        return replace(self.space.architecture(values), classes=self.classes)

    @cached_property
    def largest(self) -> Architecture:
        """Refuses a budget that nothing fits."""
        return self.budget.largest([self.architecture(x) for x in self.space.extremes()])

    @property
    def sizes(self) -> list[int]:
        """The input sides that a trial may have, up to the largest."""
        fitting = (self.architecture(values) for values in self.space.extremes())
        sizes = [a.framing.size for a in fitting if not self.budget.excess(a, timed=False)]
        return [self.largest.framing.size, *sizes]

    @cached_property
    def _grid(self) -> list[tuple[Values, Architecture, int]]:
        """Each candidate with its multiply-adds."""
        pairs = ((values, self.architecture(values)) for values in self.space.candidates())
        return [(values, found, cost(found).multiply_adds) for values, found in pairs]

    @property
    def default_trials(self) -> int:
        return self.space.default_trials or len(self._grid)

    def _offers(self, trials: Sequence[Trial], wanted: int) -> Iterable[Values]:
        """Candidates, the best first."""
        family, most = self.space.family, cost(self.largest).multiply_adds
        rungs: Sequence[float] = _RUNGS_IN_BUDGET
        top = most
        if not self.budget.limits:
            rungs, top = _RUNGS, cost(replace(family, classes=self.classes)).multiply_adds
        rung = top * rungs[len(trials) % len(rungs)]
        # The checkpoint's own layers need not wait for the parent. Below half of their cost,
        # a lower resolution alone does far worse than a cut.
        wants_whole = len(trials) < (1 if self.budget.limits else 2)

        def rank(candidate: tuple[Values, Architecture, int]) -> tuple[float, bool, float]:
            _, found, spent = candidate
            is_cut = not found.has_body_of(family)
            return max(0, spent - rung), wants_whole and is_cut, _shortfall(found, family)

        # Latency follows multiply-adds well enough that far larger ones need no timing.
        return (values for values, _, spent in sorted(self._grid, key=rank) if spent <= 2 * most)

    def propose(self, trials: Sequence[Trial], wanted: int) -> Values | None:
        """None if nothing can start, at least until the running trials end."""
        if len(trials) >= wanted:
            return None

        def identity(values: Values) -> Architecture:
            return replace(self.architecture(values), name="", dropout=0)

        tried = {identity(trial.values) for trial in trials}
        fresh = (x for x in self._offers(trials, wanted) if identity(x) not in tried)
        return next((x for x in fresh if self.budget.allows(self.architecture(x))), None)


class TwoSteps(Strategy):
    """The grid at the least phi, and then its winner at each greater one."""

    def _offers(self, trials: Sequence[Trial], wanted: int) -> Iterator[Values]:
        first, *later = sorted(self.space.dimensions["phi"])
        candidates = self.space.candidates()
        grid = [trial for trial in trials if trial.values["phi"] == first]
        if len(grid) < wanted - min(len(later), (wanted + 1) // 3):
            # The most even constants come first, for a search too short for the whole grid.
            evenness = lambda x: max(x["alpha"], x["beta"] ** 2, x["gamma"] ** 2)  # noqa: E731
            yield from sorted((x for x in candidates if x["phi"] == first), key=evenness)
        scored = [trial for trial in grid if trial.status == "finished"]
        if scored and all(trial.status != "running" for trial in grid):
            winner = max(scored, key=lambda trial: trial.merit).values
            yield from ({**winner, "phi": phi} for phi in later)


class Evolution(Strategy):
    """Starts from B0 at the highest resolution that fits, and mutates the best score so far."""

    def _offers(self, trials: Sequence[Trial], wanted: int) -> Iterator[Values]:
        if not trials:
            yield from reversed(self.space.extremes())
            return
        best = max(trials, key=lambda trial: trial.score or 0).values
        draws = random.Random(f"{self.seed} {len(trials)}")
        varied = [name for name, choices in self.space.dimensions.items() if choices[1:]]
        for _ in range(_MUTATION_TRIES):
            names = draws.sample(varied, min(_MUTATIONS, len(varied)))
            yield best | {name: draws.choice(self.space.dimensions[name]) for name in names}


def strategy_for(space: Space, budget: Budget, classes: int, seed: int) -> Strategy:
    kind = Strategy
    if isinstance(space, CompoundSpace | ArchitectureSpace):
        kind = TwoSteps if isinstance(space, CompoundSpace) else Evolution
    return kind(space, budget, classes, seed)


@dataclass(frozen=True)
class Scoring:
    """The paper's score: accuracy x (cost / target) ^ w. The target scales all scores alike."""

    is_timed: bool
    target: float

    @classmethod
    def of(cls, strategy: Strategy, kind: str, target: float | None) -> "Scoring":
        """With no `target`, it is the budget's limit, or else the paper's, or 1 ms."""
        require_choice("cost", kind, ("multiply-adds", "latency"))
        budget, is_timed = strategy.budget, kind == "latency"
        if target is None:
            limit = budget.milliseconds if is_timed else budget.multiply_adds
            target = limit or (1.0 if is_timed else _PAPER_TARGET)
        require_number("target", target, 1e-6, 1e15)
        return cls(is_timed, target)

    def factor(self, architecture: Architecture) -> float:
        """What the accuracy is multiplied by."""
        spent = latency_of(architecture) if self.is_timed else cost(architecture).multiply_adds
        return (spent / self.target) ** _EXPONENT
