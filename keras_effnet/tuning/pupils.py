"""How a trial that is cut from the parent trains."""

from dataclasses import replace

from keras_effnet.architecture.cost import cost
from keras_effnet.architecture.description import Architecture
from keras_effnet.pretrained.checkpoint import Checkpoint
from keras_effnet.training.distillation import IMITATION
from keras_effnet.training.settings import Settings
from keras_effnet.tuning.study import Study

# A model with more than this many times the parent's parameters has little to learn from it.
_LARGEST_PUPIL = 1.5
# One that keeps this share still computes much as the parent does, which a high rate would undo.
# A smaller one cannot match the parent's features, and may learn its classes worse by trying.
_LIGHT_CUT = 0.4
# Above this share, its first stages need no repair. Freezing them saves two fifths of the time.
_SOUND_FRONT = 0.5
_ENOUGH_EPOCHS = 12


def _share(architecture: Architecture, parent: Architecture) -> float:
    """Of the parent's parameters, leaving out the classifiers."""
    own, whole = (cost(replace(body, classes=0)).parameters for body in (architecture, parent))
    return own / whole


def is_pupil(architecture: Architecture, parent: Architecture) -> bool:
    return not architecture.has_body_of(parent) and _share(architecture, parent) < _LARGEST_PUPIL


def _is_only_cut(architecture: Architecture, parent: Architecture) -> bool:
    """Whether nothing was added or reshaped. Such parts do nothing until they are trained."""
    namesakes = {block.name: block for block in parent.blocks}
    return architecture.stem <= parent.stem and all(
        (whole := namesakes.get(block.name))
        and block.kernel == whole.kernel
        and block.channels <= whole.channels
        and block.expanded <= whole.expanded
        and block.squeezed <= whole.squeezed
        for block in architecture.blocks
    )


def pupil_epochs(usual: int) -> int:
    """Up to twice fine-tuning's `usual` count, which for a small folder is high already."""
    return min(2 * usual, max(usual, _ENOUGH_EPOCHS))


def pupil_settings(study: Study, start: Checkpoint, parent: Architecture, steps: int) -> Settings:
    """For as many `steps` as the parent's answers last."""
    settings, share = study.settings(start), _share(start.architecture, parent)
    gentle = study.settings(replace(start, inherited_from=None))
    frozen = gentle.frozen_statistics and _is_only_cut(start.architecture, parent)
    if frozen and share > _SOUND_FRONT:
        settings = gentle
    elif share > _LIGHT_CUT:
        settings = replace(settings, learning_rate=gentle.learning_rate, frozen_statistics=frozen)
    imitation = IMITATION if share > _LIGHT_CUT else 0.0
    return replace(settings, epochs=steps // settings.steps_per_epoch, imitation=imitation)
