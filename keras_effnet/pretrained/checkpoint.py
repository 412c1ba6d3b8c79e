"""Weights together with the description that they belong to."""

from dataclasses import dataclass, replace

from keras_effnet.architecture.builder import Weights
from keras_effnet.architecture.cost import cost
from keras_effnet.architecture.description import Architecture, Description
from keras_effnet.errors import UserError


@dataclass(frozen=True)
class Provenance:
    """The published checkpoint that weights go back to, and the images they have learned since."""

    repository: str | None = None
    revision: str | None = None
    # JSON, as `Fingerprints` reads it.
    trained_on: str = ""


@dataclass(frozen=True)
class Checkpoint:
    """`weights` maps our layer names to their arrays; empty, it stands for a random start."""

    description: Description
    weights: Weights
    # The model that the weights were cut from or grown from, if not trained as they are.
    inherited_from: str | None = None
    # Which of that model's pooled features each of these weights' comes from.
    inherited_features: tuple[int, ...] = ()
    provenance: Provenance = Provenance()

    @property
    def architecture(self) -> Architecture:
        return self.description.architecture

    def misfit(self) -> str | None:
        """The first layer whose weights are missing or of another size."""
        for layer in cost(self.architecture).layers:
            copies = 2 if layer.kind == "batch norm" else 1  # its statistics are no parameters
            if sum(x.size for x in self.weights.get(layer.name, [])) != copies * layer.parameters:
                return layer.name
        return None

    def require_whole(self, source: object) -> "Checkpoint":
        """Refuse weights that would leave a layer at its random start, or not fit it."""
        if name := self.misfit():
            raise UserError(
                f"{source} does not hold a whole {self.architecture.name}: "
                f"the layer {name} is missing or has another shape."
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
