import io
import runpy
import struct
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from helpers import picture, save
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageCms

import keras_effnet as ke
from keras_effnet.architecture.description import Framing
from keras_effnet.data.decoding import BadImage, decode, for_tensorflow, pillow_settings
from keras_effnet.data.framing import centre_crop
from keras_effnet.data.sources import list_unlabelled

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


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# Its curve's power, 2.4, becomes 1, and the straight part at its foot is gone.
LINEAR_SRGB = SRGB.replace(
    SRGB[(start := SRGB.index(b"para")) : start + 32],
    b"para" + struct.pack(">IHH5i", 0, 3, 0, 2**16, 2**16, 0, 2**16, 0),
)


def test_a_profile_is_judged_by_its_colours_and_not_its_name(tmp_path):
    gray = Image.new("RGB", (32, 32), (55, 55, 55))
    assert "sRGB" in ImageCms.getProfileDescription(io.BytesIO(LINEAR_SRGB))
    assert_allclose(read(save(gray, tmp_path / "linear.png", icc_profile=LINEAR_SRGB)), 128, atol=1)
    tagged = save(picture(), tmp_path / "tagged.png", icc_profile=SRGB)
    assert_array_equal(read(tagged), read(save(picture(), tmp_path / "plain.png")))


@pytest.fixture(scope="module")
def odd_pictures(tmp_path_factory):
    folder, exif = tmp_path_factory.mktemp("odd"), Image.Exif()
    exif[0x0112] = 6
    photo, draws = picture(size=(301, 203)), np.random.default_rng(0)
    clear = Image.fromarray(draws.integers(256, size=(50, 61, 4), dtype="uint8"))
    deep = draws.integers(4096, size=(40, 45, 3)).astype(">u2")
    (folder / "deep.png").write_bytes(png(45, 40, 16, 2, [row.tobytes() for row in deep]))
    for name, image, options in [
        ("plain.jpg", photo, {}),
        ("turned.jpg", photo, {"exif": exif}),
        ("linear.jpg", photo, {"icc_profile": LINEAR_SRGB}),
        ("tagged.jpg", photo, {"icc_profile": SRGB}),
        ("cmyk.jpg", photo.convert("CMYK"), {}),
        ("gray.jpg", photo.convert("L"), {}),
        ("panorama.png", picture(size=(400, 37)), {}),
        ("clear.png", clear, {}),
        ("clear.gif", clear, {}),
        ("deep-gray.png", Image.fromarray(deep[..., 0].astype("uint16")), {}),
        ("float.tif", Image.fromarray(draws.random((40, 40), "float32")), {}),
    ]:
        save(image, folder / name, **options)
    return sorted(folder.iterdir())


def assert_the_device_example_agrees(paths):
    with pillow_settings():  # which puts back the limit that the example sets
        framed = runpy.run_path(Path(__file__).parents[1] / "recipes/run_on_device.py")["framed"]
    for framing in (
        Framing(size=32, crop=0.85),
        Framing(size=45, crop=1, interpolation="bilinear"),
    ):
        for path in paths:
            expected = centre_crop(read(path, framing), framing.size)
            assert_array_equal(framed(path, **vars(framing)), expected, str(path))


def test_the_device_example_gives_the_pixels_of_predict(odd_pictures):
    assert_the_device_example_agrees(odd_pictures)


@pytest.mark.filterwarnings("ignore:::PIL")
def test_the_device_example_agrees_on_public_test_files(shared_data):
    def is_good(path):
        try:
            return read(path).any()
        except BadImage:
            return False

    paths = [path for path in (shared_data / "formats").rglob("*.*") if is_good(path)]
    assert len(paths) > 50
    assert_the_device_example_agrees(paths)


def test_tensorflow_is_given_the_picture_that_scoring_sees(odd_pictures):
    for path in odd_pictures:
        content = for_tensorflow(path.read_bytes())
        assert (content == path.read_bytes()) == (path.stem in ("plain", "tagged", "gray"))
        pixels = tf.io.decode_image(content, 3).numpy()
        assert np.abs(read(pixels) - read(path)).mean() < 2.5, path  # JPEG is drafted


def test_an_open_picture_is_seen_as_its_file_is(odd_pictures):
    for path in odd_pictures:
        with Image.open(path) as image:
            assert_array_equal(read(list_unlabelled([image])[0].source), read(path))
            image.load()
            if path.name != "deep.png":  # Pillow has dropped its low bytes
                assert np.abs(read(list_unlabelled([image])[0].source) - read(path)).mean() < 2.5


def test_threads_leave_pillow_and_the_warnings_as_they_were(colours):
    check, before = ke.check, (Image.MAX_IMAGE_PIXELS, list(warnings.filters))
    with ThreadPoolExecutor(4) as pool:
        assert {found["images"] for found in pool.map(check, [colours] * 8)} == {114}
    assert before == (Image.MAX_IMAGE_PIXELS, warnings.filters)


def test_an_open_picture_needs_neither_its_file_nor_a_known_format(tmp_path):
    with (
        Image.open(save(CHART, tmp_path / "a.tga")) as a,
        Image.open(save(CHART, gone := tmp_path / "b.png")) as b,
    ):
        gone.unlink()
        for example in list_unlabelled([a, b]):
            assert_array_equal(example.source, CHART)
