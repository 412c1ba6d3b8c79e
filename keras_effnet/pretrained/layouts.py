"""Reads checkpoints in the layouts that timm and transformers save."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from keras_effnet.architecture.checkpoint import (
    Affine,
    Checkpoint,
    Gate,
    Norm,
    Weights,
    first_misfit,
)
from keras_effnet.architecture.description import (
    HEAD,
    STEM,
    Architecture,
    Conventions,
    Description,
    Framing,
    Part,
    Role,
)
from keras_effnet.architecture.families import efficientnet, mobilenet_v1, paper_framing
from keras_effnet.errors import UserError
from keras_effnet.pretrained.catalog import imagenet_class_names

Config = Mapping[str, Any]
# Our part, then the checkpoint's names for its two layers.
Names = tuple[Part, str, str]
_NORM_TENSORS = ("weight", "bias", "running_mean", "running_var")


def _timm_architecture(config: Config) -> Architecture:
    name = config["architecture"]
    if re.fullmatch(r"(?:tf_)?efficientnet_(b[0-7]|lite[0-4])", name):
        architecture = efficientnet(int(name[-1]), lite="lite" in name)
    elif found := re.fullmatch(r"mobilenetv1_(\d+)", name):
        architecture = mobilenet_v1(int(found[1]) / 100)
    else:
        raise UserError(
            f"The checkpoint is a {name}. Those that load are EfficientNet B0 to B7, "
            "EfficientNet-Lite 0 to 4 and MobileNetV1."
        )
    settings, from_tensorflow = config["pretrained_cfg"], name.startswith("tf_")
    return replace(
        architecture,
        conventions=Conventions(
            padding="same" if from_tensorflow else "symmetric",
            epsilon=1e-3 if from_tensorflow else 1e-5,
            mean=settings["mean"],
            deviation=settings["std"],
        ),
        framing=Framing(
            size=settings["input_size"][-1],
            crop=settings["crop_pct"],
            interpolation=settings["interpolation"],
        ),
    )


def _timm_parts(architecture: Architecture) -> Iterator[Names]:
    yield STEM, "conv_stem", "bn1"
    for block in architecture.blocks:
        prefix = f"blocks.{block.stage - 1}.{architecture.stages[block.stage].index(block)}."
        names = {Role.DEPTHWISE: "conv_dw", Role.PROJECT: "conv_pw"}
        if block.expanded:
            names = {Role.EXPAND: "conv_pw", Role.DEPTHWISE: "conv_dw", Role.PROJECT: "conv_pwl"}
        for number, (role, name) in enumerate(names.items(), start=1):
            yield block.part(role), prefix + name, f"{prefix}bn{number}"
        if block.squeezed:
            yield block.part(Role.GATE), f"{prefix}se.conv_reduce", f"{prefix}se.conv_expand"
    if architecture.head:
        yield HEAD, "conv_head", "bn2"


def _transformers_architecture(config: Config) -> Architecture:
    kind = config.get("model_type"), config.get("hidden_act", "relu6")
    if kind != ("mobilenet_v1", "relu6"):
        raise UserError(
            f"The checkpoint is a {kind[0]} with {kind[1]}. Of those that transformers saves, "
            "MobileNetV1 with relu6 loads; take EfficientNet from timm's repositories."
        )
    architecture = mobilenet_v1(config["depth_multiplier"])
    return replace(
        architecture,
        conventions=replace(
            architecture.conventions,
            padding="same" if config["tf_padding"] else "symmetric",
            epsilon=config["layer_norm_eps"],
        ),
        framing=replace(paper_framing(config["image_size"]), interpolation="bilinear"),
    )


def _transformers_parts(architecture: Architecture) -> Iterator[Names]:
    ours = [b.part(role) for b in architecture.blocks for role in (Role.DEPTHWISE, Role.PROJECT)]
    theirs = {STEM: "conv_stem", **{part: f"layer.{index}" for index, part in enumerate(ours)}}
    for part, prefix in theirs.items():
        yield part, f"mobilenet_v1.{prefix}.convolution", f"mobilenet_v1.{prefix}.normalization"


def _convert(tensors: Mapping[str, np.ndarray], parts: Iterator[Names], classes: slice) -> Weights:
    """Rename PyTorch's tensors and move their axes to Keras's order."""

    def dense(name: str, outputs: slice = slice(None)) -> Affine:
        kernel = tensors[f"{name}.weight"][outputs]
        return Affine(kernel.reshape(kernel.shape[:2]).T, tensors[f"{name}.bias"][outputs])

    weights = Weights(classifier=dense("classifier", classes))
    for part, first, second in parts:
        if part.role is Role.GATE:
            weights.gates[part] = Gate(dense(first), dense(second))
        else:
            axes = (2, 3, 0, 1) if part.role is Role.DEPTHWISE else (2, 3, 1, 0)
            weights.kernels[part] = tensors[f"{first}.weight"].transpose(axes)
            weights.norms[part] = Norm(*(tensors[f"{second}.{key}"] for key in _NORM_TENSORS))
    return weights


def _class_names(config: Config, classes: int) -> tuple[str, ...]:
    if classes == 1000 and "label_names" not in config:
        return imagenet_class_names()
    by_index = config.get("id2label", {})
    names = config.get("label_names") or [by_index[key] for key in sorted(by_index, key=int)]
    return tuple(names) if len(names) == classes else ()


def _read(config: Config, tensors_path: Path) -> Checkpoint:
    is_timm = "architecture" in config
    architecture = (_timm_architecture if is_timm else _transformers_architecture)(config)
    parts = (_timm_parts if is_timm else _transformers_parts)(architecture)
    outputs = len((tensors := load_file(tensors_path))["classifier.bias"])
    background = int(not is_timm and outputs == 1001)  # Google's class 0
    architecture = replace(architecture, classes=outputs - background)
    arrays = _convert(tensors, parts, slice(background, None)).by_layer()
    if name := first_misfit(architecture, arrays):
        raise UserError(
            f"{tensors_path} does not hold a whole {architecture.name}: "
            f"the layer {name} is missing or has another shape."
        )
    description = Description(architecture, _class_names(config, architecture.classes))
    return Checkpoint(description, Weights.of_layers(architecture, arrays))


def read_published(config_path: Path, tensors_path: Path) -> Checkpoint:
    """Read a `config.json` and its safetensors file."""
    try:
        return _read(json.loads(config_path.read_bytes()), tensors_path)
    except (KeyError, json.JSONDecodeError, SafetensorError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UserError(
            f"{tensors_path} and its config.json are not a whole timm or transformers "
            f"checkpoint of a supported model: {problem}."
        ) from error
