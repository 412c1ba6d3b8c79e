"""The checkpoint that `weights="imagenet"` means for each size."""

from importlib.resources import files

from keras_effnet.architecture.cost import cost
from keras_effnet.architecture.description import Architecture
from keras_effnet.architecture.families import efficientnet, mobilenet_v1
from keras_effnet.errors import UserError
from keras_effnet.pretrained.transfer import can_transfer

REPOSITORIES = {
    **{f"timm/tf_efficientnet_b{phi}.ns_jft_in1k": efficientnet(phi) for phi in range(8)},
    **{f"timm/tf_efficientnet_lite{phi}.in1k": efficientnet(phi, lite=True) for phi in range(5)},
    "timm/mobilenetv1_100.ra4_e3600_r224_in1k": mobilenet_v1(1.0),
    "timm/mobilenetv1_125.ra4_e3600_r224_in1k": mobilenet_v1(1.25),
    "google/mobilenet_v1_0.75_192": mobilenet_v1(0.75),
}
_MOST_SOURCES = 3


def _covers(published: Architecture, wanted: Architecture) -> bool:
    """Whether every wanted block has one of its name that is at least as wide."""
    widths = {block.name: block.channels for block in published.blocks}
    return all(block.channels <= widths.get(block.name, 0) for block in wanted.blocks)


def imagenet_repositories(architecture: Architecture) -> list[str]:
    """The best checkpoint with these very layers, or else those to inherit from, nearest first."""
    for repository, published in REPOSITORIES.items():
        if architecture.has_body_of(published):
            return [repository]
    related = [name for name, other in REPOSITORIES.items() if can_transfer(architecture, other)]
    if not related:
        raise UserError(
            f"There is no ImageNet checkpoint for {architecture.name}, nor one to inherit from. "
            "Give no weights, to train from scratch."
        )
    related.sort(key=lambda name: cost(REPOSITORIES[name]).parameters)
    larger = [name for name in related if _covers(REPOSITORIES[name], architecture)]
    return (larger or related[::-1])[:_MOST_SOURCES]


def imagenet_class_names() -> tuple[str, ...]:
    """The 1,000 ILSVRC-2012 classes in output order."""
    return tuple((files(__package__) / "imagenet_classes.txt").read_text("utf-8").splitlines())
