import io
import struct
import zlib

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from corert import RefusedError, Scorer
from tests.columns import tiny


@pytest.fixture(scope="module")
def viewer(tmp_path_factory):
    return tiny.viewer(tmp_path_factory.mktemp("viewer"))


def see(model, contents, **options):
    scored = Scorer(model, task="raw", **options)(pa.table({"image": contents}))
    assert scored["error"].null_count == len(scored), scored["error"]
    return np.array(scored["y"].to_pylist())


def as_pillow(image, size=16):
    return np.asarray(image.convert("RGB").resize((size, size))).transpose(2, 0, 1).ravel() / 255


def png_declaring(side):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(b"\0" * 99))


def test_each_format_gives_pillows_pixels(viewer):
    contents = [tiny.encoded(tiny.picture(), name) for name in ("JPEG", "PNG", "WEBP", "TIFF")]
    expected = [as_pillow(Image.open(io.BytesIO(content))) for content in contents]
    tiny.assert_close(see(viewer, contents), expected, 1e-6)


def test_broken_files_cost_one_row_each(viewer):
    good = tiny.encoded(tiny.picture(200, 200), "JPEG")
    bad = [good[: len(good) // 2], b"", b"<html>Not found</html>", png_declaring(100_000), None]
    scored = Scorer(viewer)(pa.table({"id": range(7), "image": [good, *bad, good]}))
    assert scored.column_names == ["id", "y", "error"]
    assert scored["y"].is_valid().to_pylist() == [True, *[False] * 5, True]
    causes = ("truncated", "empty", "not a JPEG", "pixels", "null")
    for error, cause in zip(scored["error"].to_pylist()[1:6], causes, strict=True):
        assert cause in error


def test_the_pixel_limit(viewer):
    table = pa.table({"image": [tiny.encoded(tiny.picture(side, side)) for side in (30, 31)]})
    fits, too_large = Scorer(viewer, max_pixels=900)(table)["error"].to_pylist()
    assert fits is None
    assert "--max-pixels" in too_large


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
def test_every_orientation_scores_as_the_upright_picture(viewer, format):
    upright = np.asarray(tiny.picture())
    turned = upright.swapaxes(0, 1)
    stored = [upright, upright[:, ::-1], upright[::-1, ::-1], upright[::-1]]
    stored += [turned, turned[::-1], turned[::-1, ::-1], turned[:, ::-1]]
    contents = []
    for orientation, pixels in enumerate(stored, 1):
        exif = Image.Exif()
        exif[0x0112] = orientation
        contents.append(tiny.encoded(Image.fromarray(pixels), format, exif=exif, lossless=True))
    tiny.assert_close(see(viewer, contents), [as_pillow(tiny.picture())] * 8, 1e-6)


def test_real_jpegs_in_every_orientation(viewer, shared_data):
    pixels = see(viewer, [path.read_bytes() for path in (shared_data / "exif").glob("*.jpg")])
    # Each of these files shows its own number, so they are alike and not equal.
    tiny.assert_close(pixels, [pixels[0]] * 8, 0.1)


def test_colour_modes(viewer):
    grey = tiny.picture().convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    contents = [tiny.encoded(grey.convert(mode)) for mode in ("RGB", "L", "P", "RGBA", "LA")]
    contents += [tiny.encoded(grey.convert("CMYK"), "TIFF"), tiny.encoded(deep)]
    contents += [tiny.encoded(deep, "TIFF"), tiny.encoded(grey.convert("P"), transparency=bytes(9))]
    tiny.assert_close(see(viewer, contents), [as_pillow(grey)] * len(contents), 1e-6)


def test_hugging_face_structs_hold_bytes_or_a_path(viewer, tmp_path):
    tiny.picture(seed=1).save(tmp_path / "b.png")
    cells = [
        {"bytes": tiny.encoded(tiny.picture()), "path": "elsewhere.png"},
        {"bytes": None, "path": str(tmp_path / "b.png")},
    ]
    expected = [as_pillow(tiny.picture(seed=seed)) for seed in (0, 1)]
    tiny.assert_close(see(viewer, cells, allow=tmp_path), expected, 1e-6)
    scored = Scorer(viewer)(pa.table({"image": [*cells, None]}))
    assert scored.column_names == ["y", "error"]
    assert scored["error"].is_valid().to_pylist() == [False, True, True]


def test_repeats_are_scored_once_and_equal_sizes_are_not_confused(viewer):
    seeds = [0, 1, 0, 2, 1]
    table = pa.table({"image": [tiny.encoded(tiny.picture(seed=s), "BMP") for s in seeds]})
    bound = Scorer(viewer).bind(table.schema)
    expected = [as_pillow(tiny.picture(seed=seed)) for seed in seeds]
    tiny.assert_close(bound.results(table)["y"].to_pylist(), expected, 1e-6)
    assert bound.take_counters()["repeats"] == 2


def test_a_bare_model_needs_its_normalisation_stated(tmp_path):
    model = tiny.identity(tmp_path, "n,3,16,16")
    contents = [tiny.encoded(tiny.picture())]
    with pytest.raises(RefusedError, match="does not guess"):
        see(model, contents)
    pixels = see(model, contents, image_resize="16x16", image_mean=0.5, image_std="0.5,0.5,0.5")
    tiny.assert_close(pixels, [as_pillow(tiny.picture()) * 2 - 1], 1e-6)
    with pytest.raises(RefusedError, match="the model takes 16x16"):
        see(model, contents, image_resize="20x20", image_mean=0, image_std=1)
    unresized = Scorer(model, image_mean=0, image_std=1)(pa.table({"image": contents}))
    assert "--image-resize" in unresized["error"][0].as_py()


def test_a_channels_last_model_of_grey_bytes(tmp_path):
    model = tiny.identity(tmp_path, "n,8,12,1", "uint8")
    pixels = see(model, [tiny.encoded(tiny.picture())], image_resize=(8, 12))
    np.testing.assert_array_equal(pixels[0], np.ravel(tiny.picture().convert("L").resize((12, 8))))
