"""What all the trials of a search share: the images, the starting weights and the settings."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from keras_effnet.architecture.checkpoint import Checkpoint
from keras_effnet.architecture.cost import cost
from keras_effnet.architecture.description import Architecture
from keras_effnet.architecture.families import paper_framing
from keras_effnet.data.example import Listing
from keras_effnet.data.splits import Splits, default_framing, load_splits
from keras_effnet.errors import UserError
from keras_effnet.pretrained.importance import RANKING_IMAGES
from keras_effnet.pretrained.loader import starting_point
from keras_effnet.scaling import BASE_SIZE
from keras_effnet.training.distillation import FEATURE_LOSS_WEIGHT
from keras_effnet.training.settings import Choices, Settings, default_settings, for_data

# A model with more than this many times the parent's parameters has little to learn from it.
_LARGEST_STUDENT = 1.5
# One that keeps this share still computes much as the parent does, which a high rate would undo.
# A smaller one cannot match the parent's features, and may learn its classes worse by trying.
_LIGHT_CUT = 0.4
# Above this share, its first stages need no repair. Freezing them saves two fifths of the time.
_SOUND_FRONT = 0.5
_ENOUGH_EPOCHS = 12


def shared_splits(
    listing: Listing, sizes: Iterable[int], folder: Path | None = None, source: object = None
) -> Splits:
    """Decoded once, at the largest of the `sizes`. In a `folder`, other processes can read them."""
    framing = default_framing(paper_framing(BASE_SIZE), listing["train"], max(sizes))
    splits = load_splits(listing, framing, folder, source, shared=folder is not None)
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
        framing = replace(splits.framing, size=size)
        train, validation = splits.train.reduced(framing), splits.validation.reframed(framing)
        return replace(splits, train=train, validation=validation)

    def start(self, architecture: Architecture, splits: Splits) -> Checkpoint:
        """`architecture` with its weights, framed as `splits` are and with their classes."""
        sample = splits.train.sample(RANKING_IMAGES, seed=0)
        start = starting_point(
            architecture, self.weights, lambda _: sample.reduced(splits.framing).crops()
        )
        return for_data(start, splits)


def _share(architecture: Architecture, parent: Architecture) -> float:
    """Of the parent's parameters, leaving out the classifiers."""
    own, whole = (cost(replace(body, classes=0)).parameters for body in (architecture, parent))
    return own / whole


def is_student(architecture: Architecture, parent: Architecture) -> bool:
    return not architecture.has_body_of(parent) and _share(architecture, parent) < _LARGEST_STUDENT


def _is_only_cut(architecture: Architecture, parent: Architecture) -> bool:
    """Whether nothing was added or reshaped. Such parts do nothing until they are trained."""
    blocks = {block.name: block for block in parent.blocks}
    return architecture.stem <= parent.stem and all(
        (whole := blocks.get(block.name))
        and block.kernel == whole.kernel
        and block.channels <= whole.channels
        and block.expanded <= whole.expanded
        and block.squeezed <= whole.squeezed
        for block in architecture.blocks
    )


def student_epochs(usual: int) -> int:
    """Up to twice fine-tuning's `usual` count, which for a small folder is high already."""
    return min(2 * usual, max(usual, _ENOUGH_EPOCHS))


def student_settings(
    start: Checkpoint, splits: Splits, choices: Choices, parent: Architecture, steps: int
) -> Settings:
    """For as many `steps` as the parent's answers last."""
    settings, share = default_settings(start, splits, choices), _share(start.architecture, parent)
    gentle = default_settings(replace(start, inherited_from=None), splits, choices)
    frozen = gentle.frozen_statistics and _is_only_cut(start.architecture, parent)
    if frozen and share > _SOUND_FRONT:
        settings = gentle
    elif share > _LIGHT_CUT:
        settings = replace(settings, learning_rate=gentle.learning_rate, frozen_statistics=frozen)
    weight = FEATURE_LOSS_WEIGHT if share > _LIGHT_CUT else 0.0
    return replace(settings, epochs=steps // settings.steps_per_epoch, feature_loss_weight=weight)
