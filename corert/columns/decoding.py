"""From an image file's bytes to an upright picture of 8-bit levels."""

import io
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from corert.columns.batch import BadRowError

# Pillow's other readers include one that runs Ghostscript on the data.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "AVIF", "JPEG2000", "PPM")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TAGS = ExifTags.Base

# Pillow lends out an image's memory only where that is one block. Blocks are no larger than needed.
Image.core.set_block_size(max(Image.core.get_block_size(), 1 << 30))


def decode(content: Any, channels: int, max_pixels: int) -> Image.Image:
    """The first frame, upright, in 8-bit RGB. For one channel it is turned grey first."""
    if not len(content):
        raise BadRowError("The image is empty.")
    too_large = f"The image has more than {max_pixels:,} pixels. Raise --max-pixels to allow it."
    try:
        image = _open(content)
        if image.width * image.height > max_pixels:
            raise BadRowError(too_large)
        image.decodermaxblock = len(content)  # type: ignore[attr-defined]  # in one call
        image.load()
        turn = _turn(image)
        image = _eight_bits(image)
        image = image.convert("L") if channels == 1 else image
        image = image if image.mode == "RGB" else image.convert("RGB")
        return image if turn is None else image.transpose(turn)
    except (BadRowError, MemoryError):
        raise
    except UnidentifiedImageError:
        raise BadRowError("The bytes are not a JPEG, PNG or other known picture.") from None
    except Image.DecompressionBombError:
        raise BadRowError("The image declares more pixels than Pillow will decode.") from None
    except Exception as error:
        # Pillow's parsers raise many types on malformed data.
        raise BadRowError(f"The image cannot be decoded: {error}") from None


def _open(content: Any) -> Image.Image:
    start = bytes(content[:64])
    brands = start[: int.from_bytes(start[:4], "big")] if start[4:8] == b"ftyp" else b""
    if brands[8:12] not in _HEIF_BRANDS or b"avif" in brands or b"avis" in brands:
        return Image.open(io.BytesIO(content), formats=_FORMATS)
    try:
        import pillow_heif
    except ImportError:
        raise BadRowError("The image is HEIC, which needs: pip install 'corert[heic]'") from None
    pillow_heif.options.DECODE_THREADS = 1
    return pillow_heif.HeifImageFile(io.BytesIO(content))


def _turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return _UPRIGHT.get(image.getexif().get(_TAGS.Orientation, 1))
    except Exception:
        return None  # Viewers show a picture with damaged metadata as it is stored.


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep grey images instead of scaling them."""
    if image.mode != "F" and not image.mode.startswith("I"):
        # Some modes convert only by way of another, or warn if they do not.
        by_way_of = {"P": "RGBA" if "transparency" in image.info else "", "La": "LA", "LAB": "RGB"}
        return image.convert(mode) if (mode := by_way_of.get(image.mode)) else image
    tags = getattr(image, "tag_v2", {})
    values = np.asarray(image)
    if image.mode == "I" and _tag(tags, _TAGS.SampleFormat, 1) == 1:
        values = values.view(np.uint32)
    white = _white(values, tags)
    if white == 255:
        levels = values.astype(np.uint8)
    else:
        levels = np.rint(values * np.float32(255 / white)).astype(np.uint8)
    return Image.fromarray(~levels if tags.get(_TAGS.PhotometricInterpretation) == 0 else levels)


def _white(values: np.ndarray, tags: Any) -> int:
    """The greatest level of the picture's scale. 32 bits usually hold a smaller scale."""
    least, most = values.min().item(), values.max().item()
    bits = _tag(tags, _TAGS.BitsPerSample, 16)
    full = 2 ** (bits - (_tag(tags, _TAGS.SampleFormat, 1) == 2)) - 1
    # Some writers declare the scale here, and others the picture's own brightest level.
    declared = _tag(tags, _TAGS.SMaxSampleValue, _tag(tags, _TAGS.MaxSampleValue, 0))
    scales = [2**depth - 1 for depth in range(8, 33) if 2**depth - 1 == declared]
    if values.dtype.kind == "f":
        scales += [1] if most < 2 else [255]
    elif bits == 32:
        scales += [255, 65535] if most < 2**24 else [full]
    else:
        scales += [full]
    if least >= 0 and (fitting := [white for white in scales if most <= white]):
        return fitting[0]
    raise BadRowError(
        f"The image's levels run from {least:g} to {most:g}, so black and white are unknown. "
        "Scale it to 8 or 16 bits."
    )


def _tag(tags: Any, tag: int, default: Any) -> Any:
    """Of the first channel."""
    value = tags.get(tag, default)
    return value[0] if isinstance(value, tuple) else value
