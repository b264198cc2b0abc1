"""From a picture to the model's numbers, with the pixels that Pillow would give."""

import numpy as np
import pyarrow as pa
from PIL import Image

from corert.columns.arrays import to_numpy
from corert.columns.batch import BadRowError
from corert.columns.image_settings import ImageSettings, Size
from corert.runtime import native

_LONGEST_RESIZED_SIDE = 1 << 20


def write_pixels(
    image: Image.Image, settings: ImageSettings, levels: np.ndarray, target: np.ndarray
) -> None:
    """Resize, crop and normalise into `target`, which is [height, width, channels]."""
    resized, crop = settings.resized(image.height, image.width), settings.crop
    small = resized[0] < crop[0] or resized[1] < crop[1]
    if (small and not settings.fill) or (
        settings.resize is None and not settings.crop_alone and resized != crop
    ):
        raise BadRowError(
            f"The image is not {crop[0]}x{crop[1]}, and the model's files do "
            "not say how to resize it. Give --image-resize."
        )
    if max(resized) > _LONGEST_RESIZED_SIDE:
        raise BadRowError("The image is too long and thin to be resized.")
    top, left = settings.corner(resized)
    covered = target
    if small:
        target[...] = settings.normalised(np.array(settings.fill)[: target.shape[2]])
        covered = target[max(-top, 0) :, max(-left, 0) :][: resized[0], : resized[1]]
    corner = max(top, 0), max(left, 0)
    if settings.unrounded:
        covered[...] = _unrounded(image, settings, resized, corner, covered.shape)
    else:
        pixels = np.empty(covered.shape, np.float32) if small else target
        resample = settings.resample
        if resample == "nearest":
            # Pillow does this one without weights. The kernel then only crops and normalises.
            image, resample = image.resize(resized[::-1], Image.Resampling.NEAREST), "box"
        operands = [_view(image), levels, pixels]
        native.call("pixels", operands, resized=resized, corner=corner, filter=resample)
        if small:
            covered[...] = pixels
    if settings.bgr:
        target[...] = target[..., ::-1]


def _unrounded(
    image: Image.Image, settings: ImageSettings, resized: Size, corner: Size, shape: tuple[int, ...]
) -> np.ndarray:
    resample = Image.Resampling[settings.resample.upper()]
    planes = [band.convert("F").resize(resized[::-1], resample) for band in image.split()]
    levels = np.dstack([np.asarray(plane) for plane in planes])[corner[0] :, corner[1] :]
    return settings.normalised(levels[: shape[0], : shape[1], : shape[2]])


def _view(image: Image.Image) -> np.ndarray:
    """An RGB image's own memory, which has four bytes for each pixel."""
    try:
        pixels = to_numpy(pa.Array._import_from_c_capsule(*image.__arrow_c_array__()).values)
    except ValueError:
        pixels = np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8)
    return pixels.view(np.int32).reshape(image.height, image.width)
