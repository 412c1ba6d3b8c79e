"""Weights together with the description that they belong to."""

from dataclasses import dataclass, replace

from keras_effnet.architecture.builder import Weights
from keras_effnet.architecture.cost import cost
from keras_effnet.architecture.description import Architecture, Description
from keras_effnet.errors import UserError


@dataclass(frozen=True)
class Checkpoint:
    """`weights` maps our layer names to their arrays; empty, it stands for a random start."""

    description: Description
    weights: Weights
    # The model that the weights were cut from or grown from, if not trained as they are.
    inherited_from: str | None = None
    # Which of that model's pooled features each of these weights' comes from.
    inherited_features: tuple[int, ...] = ()

    @property
    def architecture(self) -> Architecture:
        return self.description.architecture

    def require_whole(self, source: object) -> "Checkpoint":
        """Refuse weights that would leave a layer at its random start, or not fit it."""
        for layer in cost(self.architecture).layers:
            learned = self.weights.get(layer.name, [])[: 2 if layer.kind == "batch norm" else None]
            if sum(array.size for array in learned) != layer.parameters:
                raise UserError(
                    f"{source} does not hold a whole {self.architecture.name}: "
                    f"the layer {layer.name} is missing or has another shape."
                )
        return self

    def with_architecture(self, architecture: Architecture) -> "Checkpoint":
        return replace(self, description=replace(self.description, architecture=architecture))

    def with_new_head(self, classes: int, class_names: tuple[str, ...] = ()) -> "Checkpoint":
        """The same body under an untrained classifier, or under none if `classes` is 0."""
        body = {name: arrays for name, arrays in self.weights.items() if name != "logits"}
        description = Description(replace(self.architecture, classes=classes), class_names)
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
