"""Gives one architecture the weights of another of its family, most important channels first."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from keras_effnet.architecture.checkpoint import Affine, Checkpoint, Gate, Norm, Weights
from keras_effnet.architecture.description import CLASSIFIER, STEM, Architecture, Block, Part, Role
from keras_effnet.architecture.wiring import Spec, body
from keras_effnet.pretrained.importance import Groups, input_moments, removal_order

# A new gate starts nearly open.
_OPEN_GATE = 4.0


def can_transfer(wanted: Architecture, source: Architecture) -> bool:
    """Whether the two differ only in widths, depths, kernel sizes and gates."""

    def outline(architecture: Architecture) -> list[Any]:
        firsts = [blocks[0] for blocks in architecture.stages.values()]
        kinds = [(b.stride, bool(b.expanded), b.activate_output) for b in firsts]
        return [architecture.activation, bool(architecture.head), *kinds]

    blocks = (*wanted.blocks, *source.blocks)
    return outline(wanted) == outline(source) and all(block.separable for block in blocks)


def _padded(array: np.ndarray, length: int, axis: int) -> np.ndarray:
    """Zeros added at the end of an axis."""
    return np.pad(array, [(0, (length - n) * (a == axis)) for a, n in enumerate(array.shape)])


def identity_weights(block: Block, epsilon: float) -> Weights:
    """Weights under which an added block passes its input on."""
    ones, zeros = np.ones(block.channels), np.zeros(block.channels)
    depthwise, project = block.part(Role.DEPTHWISE), block.part(Role.PROJECT)
    if block.shortcut:
        return Weights(norms={project: Norm(zeros, zeros, zeros, ones)})
    centre = np.pad(ones.reshape(1, 1, -1, 1), [(block.kernel // 2,) * 2] * 2 + [(0, 0)] * 2)
    return Weights(
        kernels={depthwise: centre, project: np.eye(block.channels)[None, None]},
        norms=dict.fromkeys((depthwise, project), Norm(ones, zeros, zeros, ones - epsilon)),
    )


class WeightTransfer:
    """Ranks the channels of a `source` on some framed `images`, to give them to other models."""

    def __init__(self, source: Checkpoint, images: np.ndarray) -> None:
        self.source, self.groups = source, Groups(source.architecture)
        self.moments = input_moments(source, list(self.groups.read), images)
        self.ranking = cache(self._ranking)

    def dense(self, part: Part) -> Affine:
        """The classifier, or a 1x1 convolution with its batch norm."""
        if part == CLASSIFIER:
            width = len(self.moments[part].mean)
            return self.source.weights.classifier or Affine(np.eye(width), np.zeros(width))
        kernel, bias = self.source.folded(part)
        return Affine(kernel[0, 0], bias)

    def _ranking(self, group: Part) -> tuple[np.ndarray, np.ndarray]:
        parts = [x for x, read in self.groups.read.items() if read == group and x.role != Role.GATE]
        return removal_order([(self.moments[part], self.dense(part).kernel) for part in parts])

    def kept(self, group: Part, count: int) -> np.ndarray:
        """The `count` most needed channels. Of more than all, some come again at the end."""
        width = self.groups.widths[group]
        if count >= width:
            return np.arange(count) % width
        return np.sort(self.ranking(group)[0][-count:])

    def _strength(self, block: Block) -> float:
        """How much a shortcut block adds to its input. Of other blocks, the earliest are kept."""
        kernel = self.dense(part := block.part(Role.PROJECT)).kernel
        return block.shortcut * float(np.sum(kernel * (self.moments[part].covariance @ kernel)))

    def _matches(self, wanted: Architecture) -> dict[str, str]:
        """For each wanted block, in order, one of the strongest in the same stage."""
        matches: dict[str, str] = {}
        for number, blocks in wanted.stages.items():
            first, *others = self.source.architecture.stages[number]
            strongest = sorted(others, key=lambda block: -self._strength(block))[: len(blocks) - 1]
            chosen = [first, *(block for block in others if block in strongest)]
            matches |= {new.name: old.name for new, old in zip(blocks, chosen, strict=False)}
        return matches

    def to(self, wanted: Architecture, *, same_names: bool = False) -> Checkpoint:
        """`wanted`, with the source's classes and conventions, and as nearly its outputs as may be.

        With `same_names`, each block comes from the block of its name.
        """
        own = self.source.architecture
        wanted = replace(wanted, conventions=own.conventions, classes=own.classes)
        matches = {b.name: b.name for b in wanted.blocks} if same_names else self._matches(wanted)
        kit = _TransferKit(self, matches)
        matched = tuple(block for block in wanted.blocks if block.name in matches)
        kept = body(kit, np.arange(3), replace(wanted, blocks=matched))
        if classifier := self.source.weights.classifier:
            kit.weights.classifier = kit.refitted(CLASSIFIER, *classifier, kept)
        for block in wanted.blocks:
            if block.name not in matches:
                kit.weights |= identity_weights(block, own.conventions.epsilon)
        weights = Weights.of_layers(wanted, kit.weights.by_layer())  # in float32
        result = self.source.with_architecture(wanted)
        return replace(result, weights=weights, source_features=tuple(kept.tolist()))


class _TransferKit:
    """Its feature maps are lists of the source's channels."""

    def __init__(self, transfer: WeightTransfer, matches: dict[str, str]) -> None:
        self._transfer, self._matches, self._own = transfer, matches, transfer.source.weights
        self._norms, self.weights, previous = dict(self._own.norms), Weights(), STEM
        for block in transfer.source.architecture.blocks:
            project = block.part(Role.PROJECT)
            if block.name in matches.values():
                previous = project
            elif block.shortcut:  # what it added on average moves into the block before
                (kernel, offset), norm = transfer.dense(project), self._norms[previous]
                beta = norm.beta + transfer.moments[project].mean @ kernel + offset
                self._norms[previous] = norm._replace(beta=beta)

    def _source(self, part: Part) -> Part:
        return part._replace(block=self._matches[part.block]) if part.block else part

    def refitted(self, source: Part, kernel: np.ndarray, bias: Any, x: np.ndarray) -> Affine:
        """For the channels `x`. Repeated ones start with no say, and so come to differ."""
        fitted, offset = self._transfer.moments[source].refit(kernel, x[: len(kernel)])
        return Affine(_padded(fitted, len(x), 0), bias + offset)

    def _typical_gate(self, part: Part, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For a projection whose gate is gone: each input's factor, and the mean it still lacks."""
        moments, source = self._transfer.moments, self._source(part)
        gate, is_kept = source.sibling(Role.GATE), part.sibling(Role.GATE) in self.weights.gates
        if part.role is not Role.PROJECT or gate not in moments or is_kept:
            return np.ones(len(x)), np.zeros(len(x))
        factors = np.sqrt(moments[source].power / (moments[gate].power + 1e-12))
        return factors[x], (moments[source].mean - factors * moments[gate].mean)[x]

    def convolution(self, x: np.ndarray, spec: Spec) -> np.ndarray:
        source = self._source(spec.part)
        kept = self._transfer.kept(self._transfer.groups.made[source], spec.channels)
        kernel, norm = self._own.kernels[source][..., kept], self._norms[source].take(kept)
        if source != STEM:
            fitted, offset = self.refitted(source, kernel[0, 0], 0, x)
            factors, lacking = self._typical_gate(spec.part, x)
            kernel = (factors[:, None] * fitted)[None, None]
            norm = norm._replace(mean=norm.mean - offset - lacking @ fitted)
        self.weights.kernels[spec.part], self.weights.norms[spec.part] = kernel, norm
        return kept

    def depthwise(self, x: np.ndarray, spec: Spec) -> np.ndarray:
        source, side = self._source(spec.part), spec.kernel
        filters = np.pad(self._own.kernels[source][:, :, x], [(side // 2,) * 2] * 2 + [(0, 0)] * 2)
        middle = slice(start := (len(filters) - side) // 2, start + side)
        self.weights.kernels[spec.part] = filters[middle, middle]
        self.weights.norms[spec.part] = self._norms[source].take(x)
        return x

    def squeeze_excite(self, x: np.ndarray, spec: Spec) -> np.ndarray:
        hidden = spec.channels
        if (source := self._source(spec.part)) not in self._own.gates:
            kernel = np.random.default_rng(0).normal(0, len(x) ** -0.5, (len(x), hidden))
            opened = Affine(0 * kernel.T, np.full(len(x), _OPEN_GATE))
            self.weights.gates[spec.part] = Gate(Affine(kernel, np.zeros(hidden)), opened)
            return x
        (reduce, expand), moments = self._own.gates[source], self._transfer.moments[source]
        spreads = np.sum(reduce.kernel * (moments.covariance @ reduce.kernel), axis=0)
        ranked = np.argsort(-spreads * np.sum(expand.kernel[:, x] ** 2, axis=1), kind="stable")
        units, lost = np.sort(ranked[:hidden]), ranked[hidden:]
        typical = moments.mean @ reduce.kernel[:, lost] + reduce.bias[lost]
        bias = expand.bias + typical * (0.5 + 0.5 * np.tanh(typical / 2)) @ expand.kernel[lost]
        repeated = np.resize(units, hidden)
        self.weights.gates[spec.part] = Gate(
            self.refitted(source, reduce.kernel[:, repeated], reduce.bias[repeated], x),
            Affine(_padded(expand.kernel[np.ix_(units, x)], hidden, 0), bias[x]),
        )
        return x

    def shortcut(self, x: np.ndarray, skipped: np.ndarray, spec: Spec) -> np.ndarray:
        return x
