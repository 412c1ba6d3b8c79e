"""What all the trials of a search share: the images, the starting weights and the settings."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from keras_effnet.architecture.description import Architecture
from keras_effnet.architecture.families import paper_framing
from keras_effnet.data.example import Listing
from keras_effnet.data.splits import Splits, load_splits
from keras_effnet.errors import UserError
from keras_effnet.pretrained.checkpoint import Checkpoint
from keras_effnet.pretrained.loader import starting_point
from keras_effnet.scaling import BASE_SIZE
from keras_effnet.training.settings import Choices, Settings, default_framing, default_settings

_WATCHED_IMAGES = 256


def shared_splits(listing: Listing, sizes: Iterable[int], folder: Path | None = None) -> Splits:
    """Decoded once, at the largest of the `sizes`. In a `folder`, other processes can read them."""
    framing = default_framing(paper_framing(BASE_SIZE), listing["train"], max(sizes))
    splits = load_splits(listing, framing, folder, shared=folder is not None)
    if not splits.validation:
        raise UserError("A search needs validation images, so give a class more than one image.")
    return splits


@dataclass(frozen=True)
class Study:
    """`weights` is "imagenet", a path, or None to train from scratch."""

    splits: Splits
    weights: str | None
    choices: Choices

    def at_size(self, size: int) -> Splits:
        """Images that are scored come from their files again, exactly as `evaluate` has them."""
        splits = self.splits
        framing = replace(splits.train.store.framing, size=size)
        return replace(
            splits,
            train=splits.train.reduced(framing),
            validation=splits.validation.reframed(framing),
        )

    def start(self, architecture: Architecture, splits: Splits) -> Checkpoint:
        """`architecture` with its weights, framed as `splits` are and with their classes."""
        framing, names = splits.validation.store.framing, splits.class_names
        sample = splits.train.sample(_WATCHED_IMAGES, seed=0)
        start = starting_point(
            architecture, self.weights, lambda _: sample.reduced(framing).crops(range(len(sample)))
        )
        start = start.with_architecture(replace(start.architecture, framing=framing))
        knows_them = start.description.class_names == names
        return start if knows_them else start.with_new_head(len(names), names)

    def settings(self, start: Checkpoint) -> Settings:
        """Those of `train`. A classifier that knows the classes needs no probe."""
        settings = default_settings(
            len(self.splits.train),
            start.architecture,
            pretrained=bool(start.weights),
            inherited=bool(start.inherited_from),
            choices=self.choices,
        )
        return replace(settings, probe="logits" not in start.weights)
