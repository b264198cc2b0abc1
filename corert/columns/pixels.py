"""From an image file's bytes to the model's numbers, with the pixels that Pillow would give."""

import io
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import ExifTags, Image, UnidentifiedImageError

from corert.columns.arrays import to_numpy
from corert.columns.batch import BadRowError
from corert.columns.image_settings import ImageSettings
from corert.runtime import native

# Pillow's other readers include one that runs Ghostscript on the data.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "AVIF")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_LONGEST_RESIZED_SIDE = 1 << 20

# Pillow lends out an image's memory only where that is one block. Blocks are no larger than needed.
Image.core.set_block_size(max(Image.core.get_block_size(), 1 << 30))


def decode(content: Any, channels: int, max_pixels: int) -> Image.Image:
    """The first frame, upright, in 8-bit RGB. For one channel it is turned grey first."""
    if not len(content):
        raise BadRowError("The image is empty.")
    too_large = f"The image has more than {max_pixels:,} pixels. Raise --max-pixels to allow it."
    try:
        image: Image.Image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if image.width * image.height > max_pixels:
            raise BadRowError(too_large)
        image.decodermaxblock = len(content)  # type: ignore[attr-defined]  # in one call
        image.load()
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
        image = _eight_bits(image)
        image = image.convert("L") if channels == 1 else image
        image = image if image.mode == "RGB" else image.convert("RGB")
        return image if turn is None else image.transpose(turn)
    except (BadRowError, MemoryError):
        raise
    except UnidentifiedImageError:
        raise BadRowError("The bytes are not a JPEG, PNG, WebP, TIFF, GIF, BMP or AVIF.") from None
    except Image.DecompressionBombError:
        raise BadRowError("The image declares more pixels than Pillow will decode.") from None
    except Exception as error:
        # Pillow's parsers raise many types on malformed data.
        raise BadRowError(f"The image cannot be decoded: {error}") from None


def write_pixels(
    image: Image.Image, settings: ImageSettings, levels: np.ndarray, target: np.ndarray
) -> None:
    """Resize, crop and normalise into `target`, which is [height, width, channels]."""
    resized = settings.resized(image.height, image.width)
    if (
        resized[0] < settings.crop[0]
        or resized[1] < settings.crop[1]
        or (settings.resize is None and not settings.crop_alone and resized != settings.crop)
    ):
        raise BadRowError(
            f"The image is not {settings.crop[0]}x{settings.crop[1]}, and the model's files do "
            "not say how to resize it. Give --image-resize."
        )
    if max(resized) > _LONGEST_RESIZED_SIDE:
        raise BadRowError("The image is too long and thin to be resized.")
    resample = settings.resample
    if resample == "nearest":
        # Pillow does this one without weights. The kernel then only crops and normalises.
        image, resample = image.resize(resized[::-1], Image.Resampling.NEAREST), "box"
    operands = [_view(image), levels, target]
    corner = settings.corner(resized)
    native.call("pixels", operands, resized=resized, corner=corner, filter=resample)


def _view(image: Image.Image) -> np.ndarray:
    """An RGB image's own memory, which has four bytes for each pixel."""
    try:
        pixels = to_numpy(pa.Array._import_from_c_capsule(*image.__arrow_c_array__()).values)
    except ValueError:
        pixels = np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8)
    return pixels.view(np.int32).reshape(image.height, image.width)


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep grey images instead of scaling them."""
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image)
        white = 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= white:
            raise BadRowError(f"The image's values lie outside 0..{white}, so white is unknown.")
        return Image.fromarray(np.rint(values * np.float32(255 / white)).astype(np.uint8))
    # Converting a palette with transparency straight to RGB gives the same pixels and a warning.
    return image.convert("RGBA") if image.mode == "P" and "transparency" in image.info else image
