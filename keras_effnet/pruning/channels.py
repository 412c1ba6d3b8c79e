"""Chooses the channels, gates, blocks and resolution to give up for a speed-up."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from keras_effnet.architecture.checkpoint import Checkpoint
from keras_effnet.architecture.cost import Cost, cost
from keras_effnet.architecture.description import CLASSIFIER, HEAD, STEM, Architecture, Part, Role
from keras_effnet.data.framing import resized
from keras_effnet.pretrained.transfer import WeightTransfer
from keras_effnet.progress import progress
from keras_effnet.runtime.folding import fold
from keras_effnet.runtime.runners import body_runner
from keras_effnet.runtime.timing import piece_milliseconds, side_by_side

# For each group of channels its width; for each shortcut block and gate that may go, 1 or 0.
Cuts = Mapping[Part, int]
_TRIAL_IMAGES, _MOST_SIZES, _SIZE_STEP, _LEAST_SIZE = 48, 5, 16, 32
# The ratio of two timings wanders by this much when the machine is busy.
_MARGIN = 1.1
# What a share of the parameters is worth, next to the same share of the time.
_WORTH_OF_SIZE = 1.0
# The parameters left at a speed-up of 2 or more: in int8, an eighth of the original's bytes.
_PARAMETERS_LEFT = 0.435


def _work(counted: Cost) -> dict[Part, int]:
    """What each part's time grows with. A gate's is its map, as is its depthwise layer's."""
    work = {x.part: x.multiply_adds for x in counted.layers if x.part and x.multiply_adds}
    del work[CLASSIFIER]
    return {x: work[x.sibling(Role.DEPTHWISE) if x.role is Role.GATE else x] for x in work}


class LatencyModel:
    """Times each part of a model alone, and takes that time to shrink with the part."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        graph, work = fold(checkpoint), _work(cost(checkpoint.architecture))
        by_name, parts = {node.name: node for node in graph}, defaultdict(list)
        for node in graph:
            parts[node.part].append(node)
        times = {x: piece_milliseconds(parts[x], by_name[parts[x][0].inputs[0]]) for x in work}
        self._rates = {part: times[part] / sum(times.values()) / work[part] for part in work}

    def __call__(self, counted: Cost) -> float:
        """The share of the model's time that a narrower form with this cost would take."""
        return sum(self._rates[part] * amount for part, amount in _work(counted).items())


def _widths(width: int) -> list[int]:
    """Up to about a dozen, falling to an eighth: multiples of 8 lanes, or of 16 if wide."""
    step = 8 if width <= 96 else 16 * math.ceil(width / 192)
    lower = range(step * math.ceil(width / 8 / step), width, step)
    return [width, *reversed(lower)]


def _outputs(checkpoint: Checkpoint, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pooled features, and the logits less their mean."""
    run, size = body_runner(checkpoint), checkpoint.architecture.framing.size
    batches = np.array_split(images, math.ceil(len(images) / 32))
    inputs = (np.stack([resized(image, size) for image in batch]) for batch in batches)
    features = np.concatenate([run(x).mean(axis=(1, 2)) for x in inputs])
    kernel, bias = checkpoint.classifier
    logits = features @ kernel + bias
    return features, logits - logits.mean(axis=1, keepdims=True)


class Planner:
    """Weighs each cut's measured damage to the logits against the time that it saves."""

    def __init__(self, transfer: WeightTransfer, images: np.ndarray) -> None:
        self._transfer, self._images = transfer, images
        self._original = transfer.source.architecture
        self._expected = _outputs(transfer.source, images)[1]
        self._choices = {part: _widths(width) for part, width in transfer.groups.widths.items()}
        for block in self._original.blocks:
            if block.shortcut and block != self._original.stages[block.stage][0]:
                self._choices[block.part(Role.SHORTCUT)] = [1, 0]
            if block.squeezed:
                self._choices[block.part(Role.GATE)] = [1, 0]
        self._whole = {part: choices[0] for part, choices in self._choices.items()}

    def _architecture(self, cuts: Cuts) -> Architecture:
        blocks = tuple(
            replace(
                block,
                expanded=cuts.get(block.part(Role.EXPAND), 0),
                squeezed=block.squeezed * cuts.get(block.part(Role.GATE), 0),
                channels=cuts[self._transfer.groups.made[block.part(Role.PROJECT)]],
            )
            for block in self._original.blocks
            if cuts.get(block.part(Role.SHORTCUT), 1)
        )
        return replace(self._original, stem=cuts[STEM], blocks=blocks, head=cuts.get(HEAD, 0))

    def _cut(self, architecture: Architecture) -> Checkpoint:
        return self._transfer.to(architecture, same_names=True)

    def _damages(self, part: Part) -> dict[int, float]:
        """For each choice. One is tried, and a group's others follow its refitting error."""
        choices = self._choices[part]
        if not choices[1:]:
            return {choices[0]: 0.0}
        tried = choices[len(choices) // 2]
        cut = self._cut(self._architecture({**self._whole, part: tried}))
        logits = _outputs(cut, self._images[:_TRIAL_IMAGES])[1]
        damage = float(np.mean((logits - self._expected[:_TRIAL_IMAGES]) ** 2))
        if not tried:
            return {1: 0.0, 0: damage}
        errors = np.cumsum([1e-30, *self._transfer.ranking(part)[1]])[::-1]
        return {width: damage * errors[width] / errors[tried] for width in choices}

    def _ever_smaller(self) -> Iterator[Architecture]:
        """One cut at a time, always that with the least damage for the time and size saved."""
        time_share, whole = LatencyModel(self._transfer.source), cost(self._original)

        def expense(architecture: Architecture) -> float:
            own = cost(architecture)
            return time_share(own) + _WORTH_OF_SIZE * own.parameters / whole.parameters

        names = progress(self._choices, "Trying cuts", unit="cut")
        damages, cuts = {part: self._damages(part) for part in names}, dict(self._whole)
        while True:
            yield (architecture := self._architecture(cuts))
            now, offers = expense(architecture), []
            for part, value in cuts.items():
                if lower := [choice for choice in self._choices[part] if choice < value]:
                    saved = now - expense(self._architecture({**cuts, part: lower[0]}))
                    damage = damages[part][lower[0]] - damages[part][value]
                    if part.role is Role.SHORTCUT:  # less what the block's other parts have cost
                        parts = [x for x in cuts if x.block == part.block and x != part]
                        damage = max(damage - sum(damages[p][cuts[p]] for p in parts), damage / 4)
                    offers += [(damage / saved, part, lower[0])] if saved > 1e-12 else []
            if not offers:
                return
            _, part, cuts[part] = min(offers)

    def _lasting_damage(self, architecture: Architecture) -> float:
        """What a new classifier would not mend: the leave-one-out error of a ridge regression."""
        features, logits = _outputs(self._cut(architecture), self._images)
        features = features - features.mean(axis=0)
        products = features @ features.T
        ridge = 0.3 * np.trace(products) / len(products) + 1e-9
        inverse = np.linalg.inv(products + ridge * (10 + np.eye(len(products))))
        errors = inverse @ (self._expected - logits) / np.diag(inverse)[:, None]
        return float(np.mean(errors**2))

    def _speedup(self, architecture: Architecture, rounds: int) -> float:
        before, after = side_by_side(self._transfer.source, self._cut(architecture), rounds=rounds)
        return before / after

    def plan(self, speedup: float, size: int | None = None) -> Architecture:
        """The least damaged form that measures `speedup` times faster, or else the smallest."""
        forms, own = list(self._ever_smaller()), self._original.framing.size
        most = np.interp(speedup, (1, 2), (1, _PARAMETERS_LEFT)) * cost(self._original).parameters
        forms = [form for form in forms if cost(form).parameters <= most] or forms
        least = max(min(own, _LEAST_SIZE), own / math.sqrt(speedup))
        steps = np.round(np.linspace(own, least, _MOST_SIZES) / _SIZE_STEP) * _SIZE_STEP
        smaller = {int(step) for step in steps if least - _SIZE_STEP < step < own}
        sizes = [size] if size else sorted({own, *smaller})

        def first_fast_enough(size: int) -> int:
            def measured(form: Architecture) -> float:
                return self._speedup(form.at_size(size), rounds=1)

            return bisect.bisect(forms, _MARGIN * speedup, hi=len(forms) - 1, key=measured)

        found = {size: first_fast_enough(size) for size in progress(sizes, "Timing", unit="size")}
        reaching = [size for size in sizes if found[size] < len(forms) - 1] or sizes[:1]
        size = min(reaching, key=lambda n: self._lasting_damage(forms[found[n]].at_size(n)))
        stride = max(1, len(forms) // 80)
        for form in forms[max(0, found[size] - 2 * stride) :: stride]:
            if self._speedup(form.at_size(size), rounds=5) >= _MARGIN * speedup:
                return form.at_size(size)
        return forms[-1].at_size(size)
