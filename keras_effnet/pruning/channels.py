"""Chooses the channels, gates, blocks and resolution to give up for a speed-up."""

import bisect
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import tensorflow as tf

from keras_effnet.architecture.cost import cost
from keras_effnet.architecture.description import Architecture
from keras_effnet.exporting.twin import body_runner
from keras_effnet.pretrained.checkpoint import Checkpoint
from keras_effnet.pretrained.inheriting import Ancestor
from keras_effnet.progress import progress
from keras_effnet.pruning.latency import LatencyModel, side_by_side

# For each group of channels its width; for each block and gate that may go, 1 or 0.
Cuts = Mapping[str, int]
_TRIAL_IMAGES, _MOST_SIZES, _SIZE_STEP, _LEAST_SIZE = 48, 5, 16, 32
# The ratio of two timings wanders by this much when the machine is busy.
_MARGIN = 1.1
# What a share of the parameters is worth, next to the same share of the time.
_WORTH_OF_SIZE = 1.0
# The parameters left at a speed-up of 2 or more: in int8, an eighth of the original's bytes.
_PARAMETERS_LEFT = 0.435


def _widths(width: int) -> list[int]:
    """Up to about a dozen, falling to an eighth: multiples of 8 lanes, or of 16 if wide."""
    step = 8 if width <= 96 else 16 * math.ceil(width / 192)
    lower = range(step * math.ceil(width / 8 / step), width, step)
    return [width, *reversed(lower)]


def _resized(images: np.ndarray, size: int) -> np.ndarray:
    return tf.image.resize(images, (size, size), "bicubic", antialias=True).numpy().clip(0, 255)


def _outputs(checkpoint: Checkpoint, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pooled features, and the logits less their mean."""
    run, size = body_runner(checkpoint), checkpoint.architecture.framing.size
    batches = np.array_split(images, math.ceil(len(images) / 32))
    features = np.concatenate([run(_resized(x, size)).mean(axis=(1, 2)) for x in batches])
    kernel, bias = checkpoint.weights["logits"]
    logits = features @ kernel + bias
    return features, logits - logits.mean(axis=1, keepdims=True)


class Planner:
    """Weighs each cut's measured damage to the logits against the time that it saves."""

    def __init__(self, ancestor: Ancestor, images: np.ndarray) -> None:
        self._ancestor, self._images = ancestor, images
        self._original = ancestor.checkpoint.architecture
        self._expected = _outputs(ancestor.checkpoint, images)[1]
        self._choices = {name: _widths(width) for name, width in ancestor.groups.widths.items()}
        for block in self._original.blocks:
            if block.shortcut and block.name != self._first_of_stage(block.stage):
                self._choices[block.name] = [1, 0]
            if block.squeezed:
                self._choices[f"{block.name}_se"] = [1, 0]
        self._whole = {name: choices[0] for name, choices in self._choices.items()}

    def _first_of_stage(self, stage: int) -> str:
        return next(block.name for block in self._original.blocks if block.stage == stage)

    def _architecture(self, cuts: Cuts) -> Architecture:
        made = self._ancestor.groups.made
        blocks = tuple(
            replace(
                block,
                expanded=cuts.get(f"{block.name}_expand", 0),
                squeezed=block.squeezed * cuts.get(f"{block.name}_se", 0),
                channels=cuts[made[f"{block.name}_project"]],
            )
            for block in self._original.blocks
            if cuts.get(block.name, 1)
        )
        return replace(self._original, stem=cuts["stem"], blocks=blocks, head=cuts.get("head", 0))

    def _heir(self, architecture: Architecture) -> Checkpoint:
        return self._ancestor.heir(architecture, same_names=True)

    def _damages(self, name: str) -> dict[int, float]:
        """For each choice. One is tried, and a group's others follow its refitting error."""
        choices = self._choices[name]
        if not choices[1:]:
            return {choices[0]: 0.0}
        tried = choices[len(choices) // 2]
        heir = self._heir(self._architecture({**self._whole, name: tried}))
        logits = _outputs(heir, self._images[:_TRIAL_IMAGES])[1]
        damage = float(np.mean((logits - self._expected[:_TRIAL_IMAGES]) ** 2))
        if not tried:
            return {1: 0.0, 0: damage}
        errors = np.cumsum([1e-30, *self._ancestor.ranking(name)[1]])[::-1]
        return {width: damage * errors[width] / errors[tried] for width in choices}

    def _ever_smaller(self) -> Iterator[Architecture]:
        """One cut at a time, always that with the least damage for the time and size saved."""
        time_share, whole = LatencyModel(self._ancestor.checkpoint), cost(self._original)

        def burden(architecture: Architecture) -> float:
            own = cost(architecture)
            return time_share(own) + _WORTH_OF_SIZE * own.parameters / whole.parameters

        names = progress(self._choices, "Trying cuts", unit="cut")
        damages, cuts = {name: self._damages(name) for name in names}, dict(self._whole)
        while True:
            yield (architecture := self._architecture(cuts))
            now, offers = burden(architecture), []
            for name, value in cuts.items():
                if lower := [choice for choice in self._choices[name] if choice < value]:
                    saved = now - burden(self._architecture({**cuts, name: lower[0]}))
                    damage = damages[name][lower[0]] - damages[name][value]
                    if not lower[0] and not name.endswith("_se"):  # less what its parts have cost
                        parts = (part for part in cuts if part.startswith(f"{name}_"))
                        damage = max(damage - sum(damages[p][cuts[p]] for p in parts), damage / 4)
                    offers += [(damage / saved, name, lower[0])] if saved > 1e-12 else []
            if not offers:
                return
            _, name, cuts[name] = min(offers)

    def _lasting_damage(self, architecture: Architecture) -> float:
        """What a new classifier would not mend: the leave-one-out error of a ridge regression."""
        features, logits = _outputs(self._heir(architecture), self._images)
        features = features - features.mean(axis=0)
        products = features @ features.T
        ridge = 0.3 * np.trace(products) / len(products) + 1e-9
        inverse = np.linalg.inv(products + ridge * (10 + np.eye(len(products))))
        return float(
            np.mean((inverse @ (self._expected - logits) / np.diag(inverse)[:, None]) ** 2)
        )

    def _speedup(self, architecture: Architecture, rounds: int) -> float:
        before, after = side_by_side(
            self._ancestor.checkpoint, self._heir(architecture), rounds=rounds
        )
        return before / after

    def plan(self, speedup: float, size: int | None = None) -> Architecture:
        """The least damaged form that measures `speedup` times faster, or else the smallest."""
        forms, own = list(self._ever_smaller()), self._original.framing.size
        most = np.interp(speedup, (1, 2), (1, _PARAMETERS_LEFT)) * cost(self._original).parameters
        forms = [form for form in forms if cost(form).parameters <= most] or forms
        least = max(min(own, _LEAST_SIZE), own / math.sqrt(speedup))
        steps = np.round(np.linspace(own, least, _MOST_SIZES) / _SIZE_STEP) * _SIZE_STEP
        sizes = (
            [size]
            if size
            else sorted({own, *(int(s) for s in steps if least - _SIZE_STEP < s < own)})
        )

        def first_fast_enough(size: int) -> int:
            def measured(form: Architecture) -> float:
                return self._speedup(form.at_size(size), rounds=1)

            return bisect.bisect(forms, _MARGIN * speedup, hi=len(forms) - 1, key=measured)

        found = {size: first_fast_enough(size) for size in progress(sizes, "Timing", unit="size")}
        reaching = [size for size in sizes if found[size] < len(forms) - 1] or sizes[:1]
        size = min(
            reaching, key=lambda size: self._lasting_damage(forms[found[size]].at_size(size))
        )
        stride = max(1, len(forms) // 80)
        for form in forms[max(0, found[size] - 2 * stride) :: stride]:
            if self._speedup(form.at_size(size), rounds=5) >= _MARGIN * speedup:
                return form.at_size(size)
        return forms[-1].at_size(size)
