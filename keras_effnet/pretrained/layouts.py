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

from keras_effnet.architecture.description import Architecture, Conventions, Description, Framing
from keras_effnet.architecture.families import efficientnet, mobilenet_v1, paper_framing
from keras_effnet.errors import UserError
from keras_effnet.pretrained.catalog import imagenet_class_names
from keras_effnet.pretrained.checkpoint import Checkpoint

Config = Mapping[str, Any]
# Our part's name, then the checkpoint's names for its two layers.
Part = tuple[str, str, str]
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


def _timm_parts(architecture: Architecture) -> Iterator[Part]:
    yield "stem", "conv_stem", "bn1"
    for block in architecture.blocks:
        prefix = f"blocks.{block.stage - 1}.{int(block.name.split('_')[1]) - 1}."
        convolutions = {"depthwise": "conv_dw", "project": "conv_pw"}
        if block.expanded:
            convolutions = {"expand": "conv_pw", "depthwise": "conv_dw", "project": "conv_pwl"}
        for number, (part, convolution) in enumerate(convolutions.items(), start=1):
            yield f"{block.name}_{part}", prefix + convolution, f"{prefix}bn{number}"
        if block.squeezed:
            yield f"{block.name}_se", f"{prefix}se.conv_reduce", f"{prefix}se.conv_expand"
    if architecture.head:
        yield "head", "conv_head", "bn2"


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


def _transformers_parts(architecture: Architecture) -> Iterator[Part]:
    ours = [f"{b.name}_{part}" for b in architecture.blocks for part in ("depthwise", "project")]
    theirs = {"stem": "conv_stem", **{name: f"layer.{index}" for index, name in enumerate(ours)}}
    for name, prefix in theirs.items():
        yield name, f"mobilenet_v1.{prefix}.convolution", f"mobilenet_v1.{prefix}.normalization"


def _convert(
    tensors: Mapping[str, np.ndarray], parts: Iterator[Part]
) -> dict[str, list[np.ndarray]]:
    """Rename PyTorch's tensors and move their axes to Keras's order."""

    def dense(name: str) -> list[np.ndarray]:
        kernel = tensors[f"{name}.weight"]
        return [kernel.reshape(kernel.shape[:2]).T, tensors[f"{name}.bias"]]

    weights = {"logits": dense("classifier")}
    for name, first, second in parts:
        if name.endswith("_se"):
            weights[name] = dense(first) + dense(second)
        else:
            axes = (2, 3, 0, 1) if name.endswith("_depthwise") else (2, 3, 1, 0)
            weights[f"{name}_conv"] = [tensors[f"{first}.weight"].transpose(axes)]
            weights[f"{name}_norm"] = [tensors[f"{second}.{key}"] for key in _NORM_TENSORS]
    return {name: [a.astype("float32") for a in arrays] for name, arrays in weights.items()}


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
    weights = _convert(load_file(tensors_path), parts)
    if not is_timm and len(weights["logits"][1]) == 1001:  # class 0 is "background"
        weights["logits"] = [array[..., 1:] for array in weights["logits"]]
    architecture = replace(architecture, classes=len(weights["logits"][1]))
    names = _class_names(config, architecture.classes)
    return Checkpoint(Description(architecture, names), weights).require_whole(tensors_path)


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
