"""Turns any picture file into upright 8-bit sRGB."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from keras_effnet import internals
from keras_effnet.architecture.description import Framing
from keras_effnet.data.example import Content, Record
from keras_effnet.data.framing import reduced
from keras_effnet.data.storage import TrackedFile, is_storage_fault, with_retries
from keras_effnet.errors import StorageError
from keras_effnet.overrides import ignoring, process_wide

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)

PIXEL_LIMIT = 250_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "HEIF", "PPM", "JPEG2000")
# Cameras and scanners keep 8, 10 or 12 bits in 16; read as 16, those would be black.
_FULL_SCALES = (2**8 - 1, 2**10 - 1, 2**12 - 1, 2**16 - 1)
# A larger file is read only if it starts as a picture of an allowed size.
_LARGE_BYTES = 2**26
# A profile that moves no value by more than this many levels changes nothing that matters.
_NEGLIGIBLE_LEVELS = {"RGB": 3, "L": 10}
_TOO_LARGE = f"it has more than the limit of {PIXEL_LIMIT // 10**6} megapixels"
_UNKNOWN = "it is not a known kind of image"


class BadImage(Exception):
    """A file that cannot be used; the message says why."""


@process_wide
def pillow_settings() -> Iterator[None]:
    """Pillow's own limit is below a phone's largest photos, and it warns of odd metadata."""
    previous, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, PIXEL_LIMIT
    try:
        with ignoring(module="PIL"):
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = previous


def _open(source: Path | bytes) -> Any:
    return Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=FORMATS)


def _is_the_pictures_fault(error: Exception) -> bool:
    """Decoders raise many kinds of error on damaged files, so name the others."""
    return not (isinstance(error, MemoryError | StorageError) or is_storage_fault(error))


def header_size(source: Path | Record) -> tuple[int, int] | None:
    """Width and height without decoding, or None if the file is no picture."""

    def read() -> tuple[int, int]:
        with _open(source.read() if isinstance(source, Record) else source) as image:
            return image.size

    try:
        return with_retries(source, read)
    except Exception as error:
        if not _is_the_pictures_fault(error):
            raise
        return None


def _to_8_bits(values: np.ndarray) -> Image.Image:
    is_float = values.dtype.kind == "f"
    values = np.nan_to_num(values.astype("float32"), copy=False, posinf=0, neginf=0)
    values -= min(values.min(), 0)
    peak = values.max()
    full = next((scale for scale in (1,) * is_float + _FULL_SCALES if peak <= scale), peak)
    values *= 255 / full
    return Image.fromarray(values.round(out=values).astype("uint8"))


def _with_low_bytes(content: bytes, high: Image.Image) -> Image.Image:
    """Pillow keeps the high byte of 16-bit colour. The other byte order reads the low one."""
    with _open(content) as low:
        is_big_endian = internals.raw_mode(low) == "RGB;16B"
        internals.set_raw_mode(low, "RGB;16L" if is_big_endian else "RGB;16B")
        ImageOps.exif_transpose(low, in_place=True)
        return _to_8_bits(np.asarray(high).astype("uint16") * 256 + np.asarray(low))


def _opaque(image: Image.Image) -> Image.Image:
    """8-bit gray, RGB or CMYK, with any transparency shown against white."""
    if image.mode.startswith("I") or image.mode == "F":
        return _to_8_bits(np.asarray(image))
    if image.has_transparency_data:
        layer, white = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        white.paste(layer, mask=layer)
        return white
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")


def _is_negligible(transform: Any, mode: str) -> bool:
    levels = np.arange(0, 256, 15, dtype="uint8")
    colours = np.stack(np.meshgrid(levels, levels, levels), -1).reshape(len(levels), -1, 3)
    chart = Image.fromarray(colours).convert(mode)
    moved = np.asarray(transform.apply(chart), int) - np.asarray(chart.convert("RGB"))
    return bool(np.abs(moved).max() <= _NEGLIGIBLE_LEVELS[mode])


@lru_cache(maxsize=32)
def _transform_to_srgb(profile: bytes | None, mode: str) -> Any:
    """None if the pixels are sRGB as they are. A name cannot tell that: linear sRGB is not."""
    if not profile:
        return None
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        target, flags = ImageCms.createProfile("sRGB"), ImageCms.Flags.NOCACHE  # thread-safe
        transform = ImageCms.buildTransform(source, target, mode, "RGB", flags=flags)
        may_be_srgb = mode == "L" or (
            mode == "RGB" and "sRGB" in ImageCms.getProfileDescription(source)
        )
    except (OSError, ImageCms.PyCMSError):  # viewers too ignore a broken profile
        return None
    return None if may_be_srgb and _is_negligible(transform, mode) else transform


def _srgb(image: Image.Image, profile: bytes | None) -> np.ndarray:
    if transform := _transform_to_srgb(profile, image.mode):
        return np.asarray(transform.apply(image))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _require_allowed_size(image: Image.Image) -> None:
    if image.width * image.height > PIXEL_LIMIT:
        raise BadImage(_TOO_LARGE)


def _decode_bytes(content: bytes, framing: Framing | None) -> tuple[np.ndarray, tuple[int, int]]:
    """With no `framing`, at full size."""
    if not content:
        raise BadImage("it is empty")
    with _open(content) as image:
        size = image.size
        _require_allowed_size(image)
        is_deep_colour = image.format in ("PNG", "TIFF") and "RGB;16" in internals.raw_mode(image)
        if framing:
            image.draft(None, (framing.short_side, framing.short_side))
        ImageOps.exif_transpose(image, in_place=True)
        if is_deep_colour and np.asarray(image).max() < 16:
            opaque = _with_low_bytes(content, image)
        else:
            opaque = _opaque(image)
        small = reduced(opaque, framing) if framing else opaque
        return _srgb(small, image.info.get("icc_profile")), size


@contextmanager
def _saying_why() -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError as error:
        raise BadImage(_UNKNOWN) from error
    except Image.DecompressionBombError as error:
        raise BadImage(_TOO_LARGE) from error
    except Exception as error:
        if not _is_the_pictures_fault(error):
            raise
        reason = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        raise BadImage(reason) from error


def decode(source: Path | Content, framing: Framing) -> tuple[np.ndarray, tuple[int, int]]:
    """A picture as uint8 RGB at `framing.short_side`, and its original width and height."""
    if isinstance(source, np.ndarray):
        pixels = source if source.dtype == "uint8" else source.round().clip(0, 255).astype("uint8")
        image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
        return _srgb(reduced(_opaque(image), framing), None), image.size
    file = TrackedFile(source) if isinstance(source, Path) else source

    def read() -> tuple[np.ndarray, tuple[int, int]]:
        if isinstance(file, TrackedFile) and file.is_unread_and_over(_LARGE_BYTES):
            with _open(file.path) as image:
                _require_allowed_size(image)
        return _decode_bytes(file.read(), framing)

    with _saying_why():
        return with_retries(file.path if isinstance(file, TrackedFile) else file.file.path, read)


def pixels_of(image: Image.Image) -> np.ndarray:
    """An open picture as `decode` sees its file, at full size."""
    return _srgb(_opaque(ImageOps.exif_transpose(image)), image.info.get("icc_profile"))


def for_tensorflow(content: bytes) -> bytes:
    """A file in which TensorFlow's decoders find the picture that `decode` finds in `content`."""
    with _saying_why():
        with _open(content) as image:
            if (
                image.format == "JPEG"
                and image.mode in ("RGB", "L")
                and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
                and not _transform_to_srgb(image.info.get("icc_profile"), image.mode)
            ):
                return content
        Image.fromarray(_decode_bytes(content, None)[0]).save(plain := io.BytesIO(), "BMP")
    return plain.getvalue()
