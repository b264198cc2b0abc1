import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from corert.columns.decoding import decode
from corert.columns.image_processors import FILTERS
from corert.columns.image_settings import ImageSettings
from corert.columns.pixels import write_pixels

LEVELS = np.tile(np.arange(256, dtype=np.float32), (3, 1))
sides = st.integers(1, 200)


def assert_as_pillow(image, resize, crop, resample):
    wanted = ImageSettings(resize, crop, resample, (0, 0, 0), (1, 1, 1))
    height, width = wanted.resized(image.height, image.width)
    top, left = (height - crop[0]) // 2, (width - crop[1]) // 2
    whole = np.asarray(image.resize((width, height), Image.Resampling[resample.upper()]))
    pixels = np.empty((*crop, 3), np.float32)
    write_pixels(image, wanted, LEVELS, pixels)
    np.testing.assert_array_equal(pixels, whole[top : top + crop[0], left : left + crop[1]])


@pytest.mark.parametrize("resample", FILTERS)
@settings(derandomize=True, max_examples=120, deadline=None, database=None)
@given(st.tuples(sides, sides), st.tuples(sides, sides), st.floats(0.05, 1))
@example((64, 64), (64, 64), 0.5)
@example((64, 40), (64, 20), 1)
@example((3000, 20), (30, 30), 1)
@example((2400, 3200), (64, 85), 0.875)
def test_the_kernel_equals_pillow_bit_for_bit(resample, size, resize, share):
    noise = np.random.default_rng(size).integers(0, 256, (*size, 3), np.uint8)
    crop = tuple(max(1, int(side * share)) for side in resize)
    assert_as_pillow(Image.fromarray(noise), resize, crop, resample)


def test_real_photographs_equal_pillow_bit_for_bit(shared_data):
    for path in sorted((shared_data / "images").iterdir())[::3]:
        assert_as_pillow(decode(path.read_bytes(), 3, 10**8), 256, (224, 224), "bicubic")
