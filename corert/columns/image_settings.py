"""How pictures become a model's input: from its files, with the options on top."""

import re
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from corert.columns.options import Resample, ScoringOptions
from corert.errors import RefusedError
from corert.models import ModelFiles

Size = tuple[int, int]
"""Height, then width."""

FILTERS = get_args(Resample)
"""In the order of Pillow's numbers for them."""

# transformers' defaults for each processor: its filter, and whether a bare size is a square.
_PROCESSORS = {
    "beit": ("bicubic", True),
    "bit": ("bicubic", False),
    "clip": ("bicubic", False),
    "convnext": ("bicubic", False),
    "deit": ("bicubic", True),
    "mobilenetv1": ("bilinear", False),
    "mobilenetv2": ("bilinear", False),
    "siglip": ("bicubic", True),
    "vit": ("bilinear", True),
}
_OTHER_RULES = ("levit", "poolformer")
_OTHER_STEPS = ("do_flip_channel_order", "do_pad", "include_top", "rescale_offset")


@dataclass(frozen=True)
class ImageSettings:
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

    def resized(self, height: int, width: int) -> Size:
        if not isinstance(self.resize, int):
            return self.resize or (height, width)
        longer = int(self.resize * max(height, width) / min(height, width))
        return (longer, self.resize) if width <= height else (self.resize, longer)

    def corner(self, resized: Size) -> Size:
        top, left = ((whole - kept) / 2 for whole, kept in zip(resized, self.crop, strict=True))
        return (round(top), round(left)) if self.round_crop else (int(top), int(left))

    def levels(self) -> np.ndarray:
        """What each of the 256 levels becomes, for each channel."""
        scaled = (np.arange(256) * self.scale).astype(np.float32)
        mean, std = (np.array(values, np.float32)[:, None] for values in (self.mean, self.std))
        return (scaled - mean) / std


def describes_images(files: ModelFiles) -> bool:
    processor = files.settings("preprocessor_config.json")
    keys = ("image_processor_type", "image_mean", "do_resize")
    return any(key in processor for key in keys) or "pretrained_cfg" in files.settings(
        "config.json"
    )


def image_settings(
    options: ScoringOptions, files: ModelFiles, channels: int, size: Size | None, floats: bool
) -> ImageSettings:
    """`size` is what the model's input fixes. A model that takes bytes normalises them itself."""
    try:
        stated = _from_timm(files) or _from_processor(files, options)
    except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise RefusedError(
            f"The image settings in {files.folder} are malformed ({error!r}). Mend them."
        ) from None
    if not floats and "mean" not in stated:
        stated |= {"mean": 0, "std": 1, "scale": 1}
    if options.image_resize:
        stated["resize"] = _parse_size(options.image_resize, "--image-resize")
        stated["crop"] = stated.get("crop") if isinstance(stated["resize"], int) else None
    if options.image_crop:
        stated["crop"] = _square(_parse_size(options.image_crop, "--image-crop"))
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
    if resize is not None and any(np.less(_square(resize), crop)):
        raise RefusedError(f"--image-resize {resize} is smaller than the crop, {crop}.")
    return ImageSettings(**stated)


def _from_timm(files: ModelFiles) -> dict[str, Any]:
    config = files.settings("config.json").get("pretrained_cfg")
    if config is None:
        return {}
    crop = tuple(config["input_size"][1:])
    height, width = (int(side / config.get("crop_pct", 0.875)) for side in crop)
    stated = {"crop": crop, "mean": config["mean"], "std": config["std"], "round_crop": True}
    stated["resample"] = FILTERS[FILTERS.index(config.get("interpolation", "bilinear"))]
    mode = config.get("crop_mode", "center")
    if mode == "squash":
        return stated | {"resize": (height, width)}
    if mode != "center" or height != width:
        raise RefusedError(f"corert does not implement timm's {mode!r} crop to {height}x{width}.")
    return stated | {"resize": height}


def _from_processor(files: ModelFiles, options: ScoringOptions) -> dict[str, Any]:
    config = files.settings("preprocessor_config.json")
    if not config:
        return {}
    kind = config.get("image_processor_type") or config.get("feature_extractor_type") or ""
    kind = re.sub("(ImageProcessor|FeatureExtractor).*", "", kind).lower()
    kind = kind or files.settings("config.json").get("model_type", "")
    usual_filter, square = _PROCESSORS.get(kind, (None, None))
    stated: dict[str, Any] = {"resample": dict(enumerate(FILTERS)).get(config.get("resample"))}
    stated["resample"] = stated["resample"] or options.image_resample or usual_filter
    stated["scale"] = config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
    if not config.get("do_normalize", True):
        stated |= {"mean": 0, "std": 1}
    elif "image_mean" in config and "image_std" in config:
        stated |= {"mean": config["image_mean"], "std": config["image_std"]}

    def refuse(what: str, remedy: str) -> RefusedError:
        return RefusedError(f"preprocessor_config.json {what}. {remedy}.")

    for step in _OTHER_STEPS:
        if config.get(step) and not (step == "do_pad" and options.image_resize):
            remedy = "Give --image-resize" if step == "do_pad" else "Fold that step into the model"
            raise refuse(f"sets {step}, which corert does not implement", remedy)
    if config.get("do_center_crop", "crop_size" in config) and config.get("crop_size"):
        stated["crop"] = _square(_read_size(config["crop_size"], True))
    if config.get("do_resize", True) and stated["resample"] is None:
        raise refuse("names no resampling filter that corert has", "Give --image-resample")
    if not config.get("do_resize", True) or options.image_resize:
        return stated
    resize = _read_size(config.get("size"), square)
    if resize is None or kind in _OTHER_RULES:
        raise refuse("resizes by a rule that corert does not know", "Give --image-resize")
    if kind == "convnext" and isinstance(resize, int):
        stated["crop"] = (resize, resize)
        resize = int(resize / config.get("crop_pct", 0.875)) if resize < 384 else (resize, resize)
    return stated | {"resize": resize}


def _read_size(size: Any, square: bool | None) -> Any:
    if isinstance(size, int) and square is not None:
        return (size, size) if square else size
    if isinstance(size, list) and len(size) == 2:
        return (int(size[0]), int(size[1]))
    keys = {key for key in size if size[key]} if isinstance(size, dict) else set()
    if keys == {"height", "width"}:
        return (int(size["height"]), int(size["width"]))
    return int(size["shortest_edge"]) if keys == {"shortest_edge"} else None


def _parse_size(text: str, option: str) -> int | Size:
    match = re.fullmatch(r"([1-9]\d{0,3})(?:\s*[xX,]\s*([1-9]\d{0,3}))?", text.strip())
    if match is None:
        raise RefusedError(f"{option} must be N or HEIGHTxWIDTH, such as 224x224, not {text!r}.")
    return int(match[1]) if match[2] is None else (int(match[1]), int(match[2]))


def _square(size: int | Size) -> Size:
    return (size, size) if isinstance(size, int) else size
