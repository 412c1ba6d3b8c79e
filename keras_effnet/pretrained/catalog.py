"""The checkpoint that `weights="imagenet"` means for each size."""

from importlib.resources import files

from keras_effnet.architecture.description import Architecture
from keras_effnet.architecture.families import efficientnet, mobilenet_v1
from keras_effnet.errors import UserError

REPOSITORIES = {
    **{f"timm/tf_efficientnet_b{phi}.ns_jft_in1k": efficientnet(phi) for phi in range(8)},
    **{f"timm/tf_efficientnet_lite{phi}.in1k": efficientnet(phi, lite=True) for phi in range(5)},
    "timm/mobilenetv1_100.ra4_e3600_r224_in1k": mobilenet_v1(1.0),
    "timm/mobilenetv1_125.ra4_e3600_r224_in1k": mobilenet_v1(1.25),
    "google/mobilenet_v1_0.75_192": mobilenet_v1(0.75),
}
CHOICES = "EfficientNet at phi 0 to 7, Lite 0 to 4, and MobileNetV1 at alpha 0.75, 1 and 1.25"


def imagenet_repository(architecture: Architecture) -> str:
    """The best published checkpoint with these very layers."""
    for repository, published in REPOSITORIES.items():
        if architecture.has_body_of(published):
            return repository
    raise UserError(
        f"There is no ImageNet checkpoint for {architecture.name}. They exist for {CHOICES}. "
        "Choose one of those, or no weights to train from scratch."
    )


def imagenet_class_names() -> tuple[str, ...]:
    """The 1,000 ILSVRC-2012 classes in output order."""
    return tuple((files(__package__) / "imagenet_classes.txt").read_text("utf-8").splitlines())
