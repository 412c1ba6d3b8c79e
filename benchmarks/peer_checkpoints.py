"""The PyTorch half of `checkpoints.py`: saves each checkpoint's logits for one input."""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from timm.models._hub import save_for_hf


def randomise(model: torch.nn.Module, inputs: torch.Tensor) -> None:
    """Give a new model weights and statistics under which every layer matters."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(layer.weight, 0.5, 1)
            torch.nn.init.uniform_(layer.bias, 0, 1)
            layer.momentum = 1.0
    with torch.no_grad():
        model.train()(inputs)


def main(repository: str, folder: Path, download: bool) -> None:
    torch.manual_seed(0)
    owner, name = repository.split("/")
    if owner == "timm":
        model = timm.create_model(name, pretrained=download)
        mean, deviation = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
    else:
        alpha, size = name.split("_")[2:]
        config = transformers.MobileNetV1Config(
            depth_multiplier=float(alpha), image_size=int(size), num_labels=1001
        )
        kind, mean, deviation = transformers.MobileNetV1ForImageClassification, 0.5, 0.5
        model = kind.from_pretrained(repository) if download else kind(config)
    pixels = np.load(folder / "pixels.npy")
    inputs = torch.tensor((pixels / 255 - mean) / deviation).float().permute(0, 3, 1, 2)
    if not download:
        randomise(model, inputs)
        if owner == "timm":
            save_for_hf(model, folder, safe_serialization=True)
        else:
            model.save_pretrained(folder)
    with torch.no_grad():
        logits = model.eval()(inputs)
    np.save(folder / "logits.npy", logits if owner == "timm" else logits.logits[:, 1:])


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3] == "published")
