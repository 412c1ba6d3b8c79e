"""Classifies a photo with an exported file. Needs only ai-edge-litert and Pillow.

    python run_on_device.py MODEL.tflite PHOTO

It gives the model the very pixels that `keras-effnet predict` does. For HEIC photos, also install
pillow-heif and call its `register_heif_opener()`.
"""

import io
import json
import sys
import timeit
import zipfile

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageCms, ImageOps

Image.MAX_IMAGE_PIXELS = 250_000_000


def eight_bits(values):
    """Scaled by the fewest of 8, 10, 12 or 16 bits that hold the brightest pixel."""
    scales = (1,) * (values.dtype.kind == "f") + (255, 1023, 4095, 65535)
    values = np.nan_to_num(values.astype("float32"), posinf=0, neginf=0)
    values -= min(values.min(), 0)
    values *= 255 / next((scale for scale in scales if values.max() <= scale), values.max())
    return Image.fromarray(values.round().astype("uint8"))


def low_bytes(path, order):
    """Pillow keeps the high byte of 16-bit colour. The other byte order reads the low one."""
    with Image.open(path) as photo:
        other = "RGB;16L" if order == "RGB;16B" else "RGB;16B"
        photo.tile = [
            t._replace(args=other if photo.format == "PNG" else (other, *t.args[1:]))
            for t in photo.tile
        ]
        return np.asarray(ImageOps.exif_transpose(photo))


def upright(path, side):
    """The photo in 8 bits, on white if it is transparent, and its colour profile."""
    with Image.open(path) as file:
        layout = file.tile[0].args if file.format in ("PNG", "TIFF") else ""
        layout = layout if isinstance(layout, str) else layout[0]
        file.draft(None, (side, side))
        photo = ImageOps.exif_transpose(file)
    profile = photo.info.get("icc_profile")
    if layout.startswith("RGB;16") and np.max(photo) < 16:
        return eight_bits(np.asarray(photo, "uint16") * 256 + low_bytes(path, layout)), profile
    if photo.mode.startswith(("I", "F")):
        return eight_bits(np.asarray(photo)), profile
    if photo.has_transparency_data:
        layer, photo = photo.convert("RGBA"), Image.new("RGB", photo.size, "white")
        photo.paste(layer, mask=layer)
    return photo if photo.mode in ("L", "CMYK") else photo.convert("RGB"), profile


def in_srgb(photo, profile):
    """A broken profile is ignored, and so is an sRGB or gray one that changes next to nothing."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile or b""))
        change = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), photo.mode, "RGB")
        is_named_srgb = photo.mode == "RGB" and "sRGB" in ImageCms.getProfileDescription(source)
    except (OSError, ImageCms.PyCMSError):
        return photo.convert("RGB")
    if is_named_srgb or photo.mode == "L":
        colours = np.uint8(15 * np.indices((18, 18, 18)).T.reshape(18, -1, 3))
        chart = Image.fromarray(colours).convert(photo.mode)
        moved = np.abs(np.asarray(change.apply(chart), int) - chart.convert("RGB")).max()
        if moved <= (3 if is_named_srgb else 10):
            return photo.convert("RGB")
    return change.apply(photo)


def framed(path, size, crop, interpolation, **_):
    """Resize the short side to `size / crop`, and take the centre square."""
    side = int(size / crop + 1e-6)
    photo, profile = upright(path, side)
    short = min(photo.size)
    width, height = (min(length, 2 * short) for length in photo.size)
    left, top = (photo.width - width) / 2, (photo.height - height) / 2
    photo = photo.resize(
        (width * side // short, height * side // short),
        Image.Resampling[interpolation.upper()],
        (left, top, left + width, top + height),
        reducing_gap=3,
    )
    left, top = (round((length - size) / 2) for length in photo.size)
    return np.asarray(in_srgb(photo, profile))[top : top + size, left : left + size]


if __name__ == "__main__":
    model_path, photo_path = sys.argv[1:]
    with zipfile.ZipFile(model_path) as inside:
        labels = inside.read("labels.txt").decode().splitlines()
        preprocessing = json.loads(inside.read("preprocessing.json"))
    model = Interpreter(model_path, num_threads=2).get_signature_runner()
    kind = model.get_input_details()["image"]["dtype"]
    pixels = framed(photo_path, **preprocessing)[None].astype(kind)
    scores = model(image=pixels)["probabilities"][0]
    milliseconds = 1000 * timeit.timeit(lambda: model(image=pixels), number=50) / 50
    sys.stdout.reconfigure(encoding="utf-8")
    print(f"{labels[scores.argmax()]} {scores.max():.3f}, {milliseconds:.1f} ms")
