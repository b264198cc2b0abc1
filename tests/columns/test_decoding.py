import io
import struct
import sys

import numpy as np
import pytest
from PIL import Image

from corert.columns.batch import BadRowError
from corert.columns.decoding import decode
from tests.columns import tiny

GREY = np.arange(256, dtype=np.uint8).reshape(16, 16)
SHARE = GREY / 255
SIGNED, FLOAT, WHITE_IS_ZERO = {339: 2}, {339: 3}, {262: 0}


def seen(content, channels=3):
    return np.asarray(decode(content, channels, 10**6))


def tiff(levels, dtype, tags=None):
    """One strip of grey. The type "12" is two levels in three bytes."""
    if dtype == "12":
        bits = np.unpackbits(np.rint(levels).astype(">u2").view(np.uint8)).reshape(-1, 16)[:, 4:]
        data, order = np.packbits(bits).tobytes(), "<"
    else:
        data = (levels if "f" in dtype else np.rint(levels)).astype(dtype).tobytes()
        order = dtype[0]
    fields = {256: 16, 257: 16, 258: len(data) // 32, 262: 1, 273: 8, 279: len(data)} | (tags or {})
    entries = [struct.pack(f"{order}HHII", tag, 4, 1, fields[tag]) for tag in sorted(fields)]
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return header + data + struct.pack(f"{order}H", len(entries)) + b"".join(entries) + bytes(4)


@pytest.mark.parametrize(
    ("levels", "dtype", "tags"),
    [
        (SHARE * 4095, "12", None),
        (SHARE * 65535, ">u2", None),
        (SHARE * 4095, "<u2", {281: 4095}),
        ((1 - SHARE) * 65535, "<u2", WHITE_IS_ZERO),
        (SHARE * 32767, ">i2", SIGNED),
        (GREY, "<u4", None),
        (GREY, ">i4", SIGNED),
        (SHARE * 65535, "<i4", SIGNED),
        (SHARE * 1023, "<i4", SIGNED | {341: 1023}),
        (SHARE * (2**32 - 1), "<u4", None),
        (SHARE * (2**31 - 1), "<i4", SIGNED),
        (SHARE, "<f4", FLOAT),
        (1 - SHARE, ">f4", FLOAT | WHITE_IS_ZERO),
        (GREY, "<f4", FLOAT),
    ],
)
def test_a_tiff_is_scaled_from_its_own_depth(levels, dtype, tags):
    np.testing.assert_array_equal(seen(tiff(levels, dtype, tags))[..., 0], GREY)


@pytest.mark.parametrize("dtype", ["<i4", "<f4"])
def test_32_bit_levels_under_256_are_pillows(dtype):
    content = tiff(GREY * 0.7, dtype, (FLOAT if "f" in dtype else SIGNED) | {341: 179})
    np.testing.assert_array_equal(seen(content), Image.open(io.BytesIO(content)).convert("RGB"))


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM", "JPEG2000"])
def test_a_dark_picture_of_16_bits_stays_dark(format):
    assert seen(tiny.encoded(Image.fromarray(GREY.astype(np.uint16)), format)).max() == 1


@pytest.mark.parametrize(
    ("levels", "dtype", "tags"),
    [
        (SHARE * 2000 - 1000, "<i2", SIGNED),
        (SHARE * 100_000, "<u4", None),
        (SHARE * 1.1, "<f4", FLOAT),
        (SHARE * 3000, "<f4", FLOAT),
        (np.where(GREY, SHARE, np.nan), "<f4", FLOAT),
    ],
)
def test_levels_of_no_known_scale_are_an_error(levels, dtype, tags):
    with pytest.raises(BadRowError, match="levels run from"):
        seen(tiff(levels, dtype, tags))


@pytest.mark.parametrize("mode", ["1", "LA", "PA", "YCbCr", "LAB", "CMYK"])
@pytest.mark.parametrize("channels", [1, 3])
def test_every_mode_of_a_tiff(mode, channels):
    content = tiny.encoded(Image.fromarray(GREY).convert("RGB").convert(mode), "TIFF")
    expected = Image.open(io.BytesIO(content)).convert("RGB")
    expected = expected.convert("L").convert("RGB") if channels == 1 else expected
    np.testing.assert_allclose(seen(content, channels), expected, atol=1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "exif", [bytes(16), b"II*\0\xff\xff\xff\x7f", b"MM\0*\0\0\0\x08\0\x09", b"I"]
)
def test_damaged_metadata_does_not_cost_the_picture(format, exif):
    content = tiny.encoded(tiny.picture(), format, exif=b"Exif\0\0" + exif, dpi=(72, 72))
    np.testing.assert_array_equal(seen(content), Image.open(io.BytesIO(content)))


def heic(picture, **options):
    file = io.BytesIO()
    heif = pytest.importorskip("pillow_heif").from_pillow(picture)
    heif.save(file, quality=-1, chroma=444, **options)
    return file.getvalue()


def test_heic_is_decoded_and_turned_once():
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = tiny.picture(96, 64)
    stored = upright.transpose(Image.Transpose.ROTATE_90)
    for content in (heic(upright), heic(stored, exif=exif.tobytes())):
        np.testing.assert_allclose(seen(content), upright, atol=3)
    with pytest.raises(BadRowError, match="cannot be decoded"):
        seen(content[: len(content) // 2])


def test_heic_without_its_extra_names_it(monkeypatch):
    content = heic(tiny.picture())
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(BadRowError, match=r"corert\[heic\]"):
        seen(content)
    assert seen(tiny.encoded(tiny.picture(), "AVIF")).shape == (40, 48, 3)
