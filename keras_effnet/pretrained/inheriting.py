"""Gives one architecture the weights of another of its family, most important channels first."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from keras_effnet.architecture.description import Architecture, Block
from keras_effnet.architecture.network import body
from keras_effnet.pretrained.checkpoint import Checkpoint
from keras_effnet.pretrained.importance import Groups, measure, removal_order

# A new gate starts nearly open.
_OPEN_GATE = 4.0


def _stages(architecture: Architecture) -> dict[int, list[Block]]:
    numbers = dict.fromkeys(block.stage for block in architecture.blocks)
    return {n: [block for block in architecture.blocks if block.stage == n] for n in numbers}


def can_inherit(wanted: Architecture, source: Architecture) -> bool:
    """Whether the two differ only in widths, depths, kernel sizes and gates."""

    def outline(architecture: Architecture) -> list[Any]:
        firsts = [blocks[0] for blocks in _stages(architecture).values()]
        kinds = [(b.stride, bool(b.expanded), b.activate_output) for b in firsts]
        return [architecture.activation, bool(architecture.head), *kinds]

    blocks = (*wanted.blocks, *source.blocks)
    return outline(wanted) == outline(source) and all(block.separable for block in blocks)


def _resized(array: np.ndarray, length: int, axis: int) -> np.ndarray:
    """Zeros added at the end of an axis."""
    return np.pad(array, [(0, (length - n) * (a == axis)) for a, n in enumerate(array.shape)])


def unchanging(block: Block, epsilon: float) -> dict[str, list[np.ndarray]]:
    """Weights under which an added block passes its input on."""
    ones, zeros, name = np.ones(block.channels), np.zeros(block.channels), block.name
    if block.shortcut:
        return {f"{name}_project_norm": [zeros, zeros, zeros, ones]}
    centre = np.pad(ones.reshape(1, 1, -1, 1), [(block.kernel // 2,) * 2] * 2 + [(0, 0)] * 2)
    return {
        f"{name}_depthwise_conv": [centre],
        f"{name}_project_conv": [np.eye(block.channels)[None, None]],
        **{
            f"{name}_{x}_norm": [ones, zeros, zeros, ones - epsilon]
            for x in ("depthwise", "project")
        },
    }


class Ancestor:
    """A checkpoint that has been watched on some framed `images`."""

    def __init__(self, checkpoint: Checkpoint, images: np.ndarray) -> None:
        self.checkpoint, self.groups = checkpoint, Groups(checkpoint.architecture)
        self.moments = measure(checkpoint, self.groups.read, images)
        self.ranking = cache(self._ranking)

    def folded(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """A 1x1 or dense layer with its batch norm, as a matrix and an offset."""
        weights = self.checkpoint.weights
        if name == "logits":
            width = len(self.moments[name].mean)
            kernel, bias = weights.get(name) or (np.eye(width), np.zeros(width))
            return kernel, bias
        gamma, beta, mean, variance = weights[f"{name}_norm"]
        scale = gamma / np.sqrt(variance + self.checkpoint.architecture.conventions.epsilon)
        return weights[f"{name}_conv"][0][0, 0] * scale, beta - mean * scale

    def _ranking(self, group: str) -> tuple[np.ndarray, np.ndarray]:
        names = [x for x, read in self.groups.read.items() if read == group and x[-3:] != "_se"]
        return removal_order([(self.moments[name], self.folded(name)[0]) for name in names])

    def kept(self, group: str, count: int) -> np.ndarray:
        """The `count` most needed channels. Of more than all, some come again at the end."""
        width = self.groups.widths[group]
        if count >= width:
            return np.arange(count) % width
        return np.sort(self.ranking(group)[0][-count:])

    def _strength(self, block: Block) -> float:
        """How much a shortcut block adds to its input. Of other blocks, the earliest are kept."""
        kernel, _ = self.folded(name := f"{block.name}_project")
        return block.shortcut * float(np.sum(kernel * (self.moments[name].covariance @ kernel)))

    def _matches(self, wanted: Architecture) -> dict[str, str]:
        """For each wanted block, in order, one of the strongest in the same stage."""
        matches: dict[str, str] = {}
        own = _stages(self.checkpoint.architecture)
        for number, blocks in _stages(wanted).items():
            first, *others = own[number]
            strongest = sorted(others, key=lambda block: -self._strength(block))[: len(blocks) - 1]
            chosen = [first, *(block for block in others if block in strongest)]
            matches |= {heir.name: block.name for heir, block in zip(blocks, chosen, strict=False)}
        return matches

    def heir(self, wanted: Architecture, *, same_names: bool = False) -> Checkpoint:
        """`wanted`, with this one's classes and conventions, and as nearly its outputs as may be.

        With `same_names`, each block comes from its namesake.
        """
        own = self.checkpoint.architecture
        wanted = replace(wanted, conventions=own.conventions, classes=own.classes)
        matches = {b.name: b.name for b in wanted.blocks} if same_names else self._matches(wanted)
        kit = _InheritingKit(self, matches)
        matched = tuple(block for block in wanted.blocks if block.name in matches)
        kept = body(kit, np.arange(3), replace(wanted, blocks=matched))
        if "logits" in self.checkpoint.weights:
            kit.weights["logits"] = kit.dense("logits", *self.folded("logits"), kept)
        for block in wanted.blocks:
            if block.name not in matches:
                kit.weights |= unchanging(block, own.conventions.epsilon)
        weights = {x: [a.astype("float32") for a in arrays] for x, arrays in kit.weights.items()}
        heir = self.checkpoint.with_architecture(wanted)
        return replace(heir, weights=weights, inherited_features=tuple(kept.tolist()))


class _InheritingKit:
    """Its feature maps are lists of the ancestor's channels."""

    def __init__(self, ancestor: Ancestor, matches: dict[str, str]) -> None:
        self._ancestor, self._matches = ancestor, matches
        self._own = dict(ancestor.checkpoint.weights)
        self.weights: dict[str, list[np.ndarray]] = {}
        previous = ""
        for block in ancestor.checkpoint.architecture.blocks:
            if block.name in matches.values():
                previous = f"{block.name}_project_norm"
            elif block.shortcut:  # what it added on average moves into the block before
                kernel, offset = ancestor.folded(name := f"{block.name}_project")
                gamma, beta, *rest = self._own[previous]
                self._own[previous] = [
                    gamma,
                    beta + ancestor.moments[name].mean @ kernel + offset,
                    *rest,
                ]

    def _source(self, name: str) -> str:
        block, _, part = name.rpartition("_")
        return f"{self._matches[block]}_{part}" if block else name

    def dense(self, source: str, kernel: Any, bias: Any, x: np.ndarray) -> list[np.ndarray]:
        """Refitted to the channels `x`. Repeated ones start with no say, and so come to differ."""
        fitted, offset = self._ancestor.moments[source].refit(kernel, x[: len(kernel)])
        return [_resized(fitted, len(x), 0), bias + offset]

    def _typical_gate(self, name: str, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For a projection whose gate is gone: each input's factor, and the mean it still lacks."""
        moments, source = self._ancestor.moments, self._source(name)
        gate = source.replace("_project", "_se")
        if gate == source or gate not in moments or name.replace("_project", "_se") in self.weights:
            return np.ones(len(x)), np.zeros(len(x))
        factors = np.sqrt(moments[source].power / (moments[gate].power + 1e-12))
        return factors[x], (moments[source].mean - factors * moments[gate].mean)[x]

    def convolution(
        self, x: Any, name: str, channels: int, kernel: int, stride: int, activation: str | None
    ) -> np.ndarray:
        source = self._source(name)
        kept = self._ancestor.kept(self._ancestor.groups.made[source], channels)
        matrix = self._own[f"{source}_conv"][0][..., kept]
        gamma, beta, mean, variance = (array[kept] for array in self._own[f"{source}_norm"])
        if name != "stem":
            fitted, offset = self.dense(source, matrix[0, 0], 0, x)
            factors, lacking = self._typical_gate(name, x)
            matrix, mean = (factors[:, None] * fitted)[None, None], mean - offset - lacking @ fitted
        self.weights |= {f"{name}_conv": [matrix], f"{name}_norm": [gamma, beta, mean, variance]}
        return kept

    def depthwise(self, x: Any, name: str, kernel: int, stride: int, activation: str) -> np.ndarray:
        source = self._source(name)
        filters = self._own[f"{source}_conv"][0][:, :, x]
        filters = np.pad(filters, [(kernel // 2,) * 2] * 2 + [(0, 0)] * 2)
        middle = slice(start := (len(filters) - kernel) // 2, start + kernel)
        self.weights[f"{name}_conv"] = [filters[middle, middle]]
        self.weights[f"{name}_norm"] = [array[x] for array in self._own[f"{source}_norm"]]
        return x

    def squeeze_excite(self, x: Any, name: str, hidden: int, activation: str) -> np.ndarray:
        if (source := self._source(name)) not in self._own:
            reduce = np.random.default_rng(0).normal(0, len(x) ** -0.5, (len(x), hidden))
            self.weights[name] = [
                reduce,
                np.zeros(hidden),
                0 * reduce.T,
                np.full(len(x), _OPEN_GATE),
            ]
            return x
        reduce, reduce_bias, expand, expand_bias = self._own[source]
        moments = self._ancestor.moments[source]
        spreads = np.sum(reduce * (moments.covariance @ reduce), axis=0)
        ranked = np.argsort(-spreads * np.sum(expand[:, x] ** 2, axis=1), kind="stable")
        units, lost = np.sort(ranked[:hidden]), ranked[hidden:]
        typical = moments.mean @ reduce[:, lost] + reduce_bias[lost]
        expand_bias = expand_bias + typical * (0.5 + 0.5 * np.tanh(typical / 2)) @ expand[lost]
        repeated = np.resize(units, hidden)
        self.weights[name] = [
            *self.dense(source, reduce[:, repeated], reduce_bias[repeated], x),
            _resized(expand[np.ix_(units, x)], hidden, 0),
            expand_bias[x],
        ]
        return x

    def shortcut(self, x: Any, skipped: Any, name: str, drop_rate: float) -> np.ndarray:
        return x
