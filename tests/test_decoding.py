import io
import struct
import zlib

import numpy as np
import pytest
from helpers import picture, save
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from keras_effnet.architecture.description import Framing
from keras_effnet.data.decoding import BadImage, centre_crop, decode, pillow_settings

FRAMING = Framing(size=32, crop=1.0)
QUARTERS = np.uint8([[(220, 30, 30), (30, 200, 30)], [(30, 30, 220), (230, 220, 40)]])
CHART = Image.fromarray(QUARTERS.repeat(32, axis=0).repeat(32, axis=1))


def read(path, framing=FRAMING):
    with pillow_settings():
        return decode(path, framing)[0].astype(int)


def png(width, height, depth, colour_type, rows):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row for row in rows))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        *((kind, "RGB", {}) for kind in ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF", "HEIF")),
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "CMYK", {}),
        ("PNG", "P", {}),
        ("PNG", "RGBA", {}),
        ("GIF", "P", {}),
    ],
)
def test_every_format_keeps_its_colours_under_any_name(kind, mode, options, tmp_path):
    image = CHART.convert(mode, palette=Image.Palette.ADAPTIVE)
    path = save(image, tmp_path / "chart.JPG", format=kind, **options)
    assert_allclose(read(path)[8::16, 8::16], QUARTERS, atol=8)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_exif_rotation_is_applied_once(kind, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = save(CHART.rotate(90), tmp_path / "turned", format=kind, exif=exif.tobytes())
    assert_allclose(read(path)[8::16, 8::16], QUARTERS, atol=8)


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
@pytest.mark.parametrize(("channels", "colour_type"), [(1, 0), (3, 2)])
def test_16_bit_images_neither_saturate_nor_go_black(bits, channels, colour_type, tmp_path):
    ramp = np.linspace(0, 2**bits - 1, 32).repeat(channels).astype(">u2")
    (path := tmp_path / "deep.png").write_bytes(png(32, 32, 16, colour_type, [ramp.tobytes()] * 32))
    assert_allclose(read(path)[0, :, 1], np.linspace(0, 255, 32), atol=1.5)


def test_transparency_shows_white(tmp_path):
    path = save(Image.new("RGBA", (40, 40), (9, 9, 9, 0)), tmp_path / "clear.png")
    assert (read(path) == 255).all()


def test_bad_files_say_why(tmp_path):
    picture().save(whole := io.BytesIO(), "JPEG")
    for content, reason in [
        (b"", "empty"),
        (b"<html>", "not a known kind"),
        (whole.getvalue()[:1500], "truncated"),
        (png(20_000, 13_000, 8, 0, []), "250 megapixels"),
        (png(90_000, 90_000, 8, 0, []), "250 megapixels"),
    ]:
        (path := tmp_path / "bad.jpg").write_bytes(content)
        with pytest.raises(BadImage, match=reason):
            read(path)


def test_a_200_megapixel_photo_is_read_and_pillow_is_left_as_it_was(tmp_path):
    limit = Image.MAX_IMAGE_PIXELS
    path = save(Image.new("L", (16320, 12240), 77), tmp_path / "huge.jpg")
    assert_allclose(read(path), 77, atol=1)
    assert limit == Image.MAX_IMAGE_PIXELS


@given(st.integers(1, 400), st.integers(1, 400), st.integers(8, 64), st.floats(0.5, 1))
def test_any_shape_fills_the_frame_within_bounds(width, height, size, crop):
    framing = Framing(size=size, crop=crop)
    pixels, _ = decode(np.full((height, width, 3), 99, "uint8"), framing)
    assert min(pixels.shape[:2]) == framing.short_side >= max(pixels.shape[:2]) / 2
    assert_array_equal(centre_crop(pixels, size), np.full((size, size, 3), 99))


def test_public_test_files_give_their_right_answers(shared_data):
    folder = shared_data / "formats"
    pairs = [(p, p.with_name("Landscape_1.jpg"), 2) for p in folder.glob("exif*/*.jpg")]
    pairs += [(p, p.with_name("basn" + p.name[4:]), 0) for p in folder.glob("pngsuite/basi*")]
    pairs += [(p, p.with_suffix(".png"), 4) for p in folder.glob("heif/*_8_*.heif")]
    pillow = folder / "pillow"
    hoppers = {*pillow.glob("hopper*")} - {pillow / "hopper_g4.tif", pillow / "hopper_gray.jpg"}
    pairs += [(p, pillow / "hopper.png", 5) for p in hoppers]
    pairs += [(pillow / "tiff_16bit_RGB.tiff", pillow / "tiff_16bit_RGB_target.png", 1)]
    for path, answer, tolerance in pairs:
        assert np.abs(read(path) - read(answer)).mean() <= tolerance, path
    assert 10 < read(pillow / "16bit.cropped.tif").mean() < 245
