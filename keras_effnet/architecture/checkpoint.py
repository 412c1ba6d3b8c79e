"""A network's weights by part, in Keras's order of axes, and the description they belong to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from keras_effnet.architecture.cost import Kind, layers_of
from keras_effnet.architecture.description import (
    CLASSIFIER,
    Architecture,
    Description,
    Framing,
    Part,
    Role,
)
from keras_effnet.errors import UserError

ByLayer = Mapping[str, Sequence[np.ndarray]]


class Affine(NamedTuple):
    """The kernel's last axis is the output channel."""

    kernel: np.ndarray
    bias: np.ndarray


class Norm(NamedTuple):
    gamma: np.ndarray
    beta: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    def take(self, channels: np.ndarray) -> "Norm":
        return Norm(*(array[channels] for array in self))


class Gate(NamedTuple):
    reduce: Affine
    expand: Affine


def first_misfit(architecture: Architecture, arrays: ByLayer) -> str | None:
    """The first layer whose weights are missing or have another shape."""
    for layer in layers_of(architecture):
        if layer.kind and [array.shape for array in arrays.get(layer.name, ())] != layer.shapes:
            return layer.name
    return None


@dataclass
class Weights:
    """Whatever is left out starts at random."""

    kernels: dict[Part, np.ndarray] = field(default_factory=dict)
    norms: dict[Part, Norm] = field(default_factory=dict)
    gates: dict[Part, Gate] = field(default_factory=dict)
    classifier: Affine | None = None

    @classmethod
    def of_layers(cls, architecture: Architecture, arrays: ByLayer) -> "Weights":
        """From the arrays of Keras layers, in float32."""
        weights = cls()
        for name, part, kind, *_ in layers_of(architecture):
            if not (part and name in arrays):
                continue
            own = [array.astype("float32") for array in arrays[name]]
            if kind is Kind.NORM:
                weights.norms[part] = Norm(*own)
            elif kind is Kind.GATE:
                weights.gates[part] = Gate(Affine(*own[:2]), Affine(*own[2:]))
            elif kind is Kind.DENSE:
                weights.classifier = Affine(*own)
            else:
                (weights.kernels[part],) = own
        return weights

    def by_layer(self) -> dict[str, Sequence[np.ndarray]]:
        """As each Keras layer's `set_weights` takes them."""
        return {
            **{part.convolution: [kernel] for part, kernel in self.kernels.items()},
            **{part.norm: norm for part, norm in self.norms.items()},
            **{part.name: [*gate.reduce, *gate.expand] for part, gate in self.gates.items()},
            **({CLASSIFIER.name: self.classifier} if self.classifier else {}),
        }

    def arrays(self) -> list[np.ndarray]:
        return [array for arrays in self.by_layer().values() for array in arrays]

    def __bool__(self) -> bool:
        return bool(self.by_layer())

    def __or__(self, other: "Weights") -> "Weights":
        """Where both have a part, `other`'s holds."""
        parts = self.kernels | other.kernels, self.norms | other.norms, self.gates | other.gates
        return Weights(*parts, other.classifier or self.classifier)


@dataclass(frozen=True)
class Provenance:
    """The published checkpoint that weights go back to, and the images they have learned since."""

    repository: str | None = None
    revision: str | None = None
    # JSON, as `Fingerprints` reads it.
    trained_on: str = ""


@dataclass(frozen=True)
class Checkpoint:
    """With no `weights`, it stands for a random start."""

    description: Description
    weights: Weights = field(default_factory=Weights)
    # The model that the weights were cut from or grown from, if not trained as they are.
    inherited_from: str | None = None
    # Which of that model's pooled features each of these weights' comes from.
    source_features: tuple[int, ...] = ()
    provenance: Provenance = Provenance()

    @property
    def architecture(self) -> Architecture:
        return self.description.architecture

    @property
    def classifier(self) -> Affine:
        if self.weights.classifier is None:
            raise UserError(f"These weights of {self.architecture.name} have no classifier.")
        return self.weights.classifier

    def folded(self, part: Part) -> Affine:
        """A convolution and its batch norm as one."""
        kernel, norm = self.weights.kernels[part], self.weights.norms[part]
        kernel = kernel.swapaxes(2, 3) if part.role is Role.DEPTHWISE else kernel
        scale = norm.gamma / np.sqrt(norm.variance + self.architecture.conventions.epsilon)
        return Affine(kernel * scale, norm.beta - norm.mean * scale)

    def at_temperature(self, temperature: float) -> "Checkpoint":
        """With the logits divided by `temperature`."""
        classifier = Affine(*(array / temperature for array in self.classifier))
        return replace(self, weights=replace(self.weights, classifier=classifier))

    def with_framing(self, framing: Framing) -> "Checkpoint":
        return self.with_architecture(replace(self.architecture, framing=framing))

    def with_architecture(self, architecture: Architecture) -> "Checkpoint":
        return replace(self, description=replace(self.description, architecture=architecture))

    def with_new_head(self, classes: int, class_names: tuple[str, ...] = ()) -> "Checkpoint":
        """The same body under an untrained classifier, or under none if `classes` is 0."""
        description = Description(replace(self.architecture, classes=classes), class_names)
        body = replace(self.weights, classifier=None)
        return replace(self, description=description, weights=body)

    def fitted_to(self, wanted: Architecture, source: str) -> "Checkpoint":
        """`wanted` with these weights, their conventions, framing and classes."""
        own = self.architecture
        if not wanted.has_body_of(own):
            raise UserError(
                f"The weights {source!r} are for {own.name} and do not fit {wanted.name}. "
                f"Ask for {own.name}, or choose weights made for {wanted.name}."
            )
        return self.with_architecture(
            replace(wanted, conventions=own.conventions, framing=own.framing, classes=own.classes)
        )
