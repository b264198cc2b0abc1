"""How pictures become a model's input: from its files, with the options on top."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from corert.columns.image_processors import (
    FILTERS,
    IMAGENET,
    Settings,
    from_processor,
    processor_settings,
    sides_of,
)
from corert.columns.options import ScoringOptions
from corert.errors import RefusedError
from corert.models import ModelFiles

Size = tuple[int, int]
"""Height, then width."""


@dataclass(frozen=True)
class ImageSettings:
    """Each field counts in an output's fingerprint, unless it is None."""

    resize: int | Size | None
    """One number is the length of the shorter side."""
    crop: Size
    resample: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    scale: float = 1 / 255
    round_crop: bool = False
    """torchvision rounds an odd margin half to even. transformers rounds it down."""
    crop_alone: bool = False
    """A crop was asked for without resizing. Otherwise an unresized picture must fit exactly."""
    keep_ratio: Literal["cover", "fit"] | None = None
    """The picture keeps its proportions, and covers `resize` or fits inside it."""
    fill: tuple[int, ...] | None = None
    """The colour around a picture that is smaller than the crop. Without one, that is an error."""
    bgr: bool | None = None
    unrounded: bool | None = None
    """Resized levels are not rounded to 8 bits."""

    def resized(self, height: int, width: int) -> Size:
        if isinstance(self.resize, int):
            longer = int(self.resize * max(height, width) / min(height, width))
            return (longer, self.resize) if width <= height else (self.resize, longer)
        if self.resize and self.keep_ratio:
            ratios = height / self.resize[0], width / self.resize[1]
            ratio = max(ratios) if self.keep_ratio == "fit" else min(ratios)
            return max(1, round(height / ratio)), max(1, round(width / ratio))
        return self.resize or (height, width)

    def corner(self, resized: Size) -> Size:
        """Where the crop starts in the resized picture. It is negative where `fill` shows."""

        def start(margin: int) -> int:
            if not self.round_crop:
                return margin // 2
            return round(margin / 2) if margin > 0 else int(margin / 2)

        return start(resized[0] - self.crop[0]), start(resized[1] - self.crop[1])

    def normalised(self, levels: np.ndarray) -> np.ndarray:
        """What the model is fed for levels of 0..255. Channels are the last axis."""
        scaled = (levels * self.scale).astype(np.float32)
        return (scaled - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)

    def levels(self) -> np.ndarray:
        """For each channel, what each of the 256 levels becomes."""
        return np.ascontiguousarray(self.normalised(np.arange(256)[:, None]).T)


def describes_images(files: ModelFiles) -> bool:
    return _describe_images(files.settings)


def check_image_files(options: ScoringOptions, settings: Settings) -> None:
    """Refuse image settings that corert cannot follow. It needs no graph, and so no export."""
    if _describe_images(settings):
        _stated(options, settings)


def _describe_images(settings: Settings) -> bool:
    keys = {"image_processor_type", "image_mean", "do_resize", "size", "crop_size"}
    return bool(keys & set(processor_settings(settings))) or "pretrained_cfg" in settings(
        "config.json"
    )


def _stated(options: ScoringOptions, settings: Settings) -> dict[str, Any]:
    try:
        return _from_timm(settings) or from_processor(settings, options)
    except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise RefusedError(
            f"The image settings of {options.model} are malformed ({error!r}). Mend them."
        ) from None


def image_settings(
    options: ScoringOptions, files: ModelFiles, channels: int, size: Size | None, floats: bool
) -> ImageSettings:
    """`size` is what the model's input fixes. A model that takes bytes normalises them itself."""
    stated = _stated(options, files.settings)
    if not floats:
        stated |= {"mean": 0, "std": 1, "scale": 1, "unrounded": None}
    if options.image_resize:
        stated["resize"] = _parse_size(options.image_resize, "--image-resize")
        stated["keep_ratio"] = stated["fill"] = None
        stated["crop"] = stated.get("crop") if isinstance(stated["resize"], int) else None
    if options.image_crop:
        stated["crop"] = sides_of(_parse_size(options.image_crop, "--image-crop"))
    given = {"mean": options.image_mean, "std": options.image_std}
    stated |= {name: values for name, values in given.items() if values}
    stated["resample"] = options.image_resample or stated.get("resample") or "bicubic"

    if "mean" not in stated or "std" not in stated:
        raise RefusedError(
            "The model's files do not say how to normalise images, and corert does not guess. "
            "Put its preprocessor_config.json beside it, or give --image-mean and --image-std "
            "for pixels scaled to 0..1. ImageNet's are 0.485,0.456,0.406 and 0.229,0.224,0.225."
        )
    for name in ("mean", "std"):
        values = tuple(np.ravel(stated[name]).astype(float).tolist())
        if len(values) not in (1, channels) or (name == "std" and 0 in values):
            raise RefusedError(
                f"--image-{name} is {values}, but needs 1 or {channels} numbers"
                + (", none of them 0." if name == "std" else ".")
            )
        stated[name] = values * (channels // len(values))

    resize = stated.setdefault("resize", None)
    stated["crop_alone"] = resize is None and bool(stated.get("crop"))
    crop = stated["crop"] = stated.get("crop") or (resize if isinstance(resize, tuple) else size)
    if crop is None:
        raise RefusedError(
            "The image settings do not lead to one size for all pictures. Give --image-resize "
            "HEIGHTxWIDTH, or --image-resize N with --image-crop."
        )
    if size is not None and crop != size:
        raise RefusedError(
            f"Images would be {crop[0]}x{crop[1]}, but the model takes {size[0]}x{size[1]}. "
            "Set --image-resize and --image-crop to match."
        )
    if resize is not None and not stated.get("fill") and any(np.less(sides_of(resize), crop)):
        raise RefusedError(f"--image-resize {resize} is smaller than the crop, {crop}.")
    return ImageSettings(**stated)


def _from_timm(settings: Settings) -> dict[str, Any]:
    """As timm prepares pictures for evaluation. It uses `test_input_size` only when asked to."""
    given = settings("config.json").get("pretrained_cfg")
    if given is None:
        return {}
    usual = {"input_size": (3, 224, 224), "interpolation": "bicubic", "crop_pct": 0.875}
    usual |= {"mean": IMAGENET["image_mean"], "std": IMAGENET["image_std"], "crop_mode": "center"}
    config: dict[str, Any] = {name: given.get(name) or value for name, value in usual.items()}
    crop = tuple(config["input_size"][1:])
    height, width = (int(side / config["crop_pct"]) for side in crop)
    stated = {"crop": crop, "mean": config["mean"], "std": config["std"], "round_crop": True}
    stated["resample"] = FILTERS[FILTERS.index(config["interpolation"])]
    stated["resize"] = (height, width)
    if config["crop_mode"] == "border":
        fill = tuple(round(255 * value) for value in config["mean"])
        return stated | {"keep_ratio": "fit", "fill": fill}
    stated["fill"] = (0, 0, 0) if config["crop_pct"] > 1 else None
    if config["crop_mode"] == "squash":
        return stated
    return stated | ({"resize": height} if height == width else {"keep_ratio": "cover"})


def _parse_size(text: str, option: str) -> int | Size:
    match = re.fullmatch(r"([1-9]\d{0,3})(?:\s*[xX,]\s*([1-9]\d{0,3}))?", text.strip())
    if match is None:
        raise RefusedError(f"{option} must be N or HEIGHTxWIDTH, such as 224x224, not {text!r}.")
    return int(match[1]) if match[2] is None else (int(match[1]), int(match[2]))
