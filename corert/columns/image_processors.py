"""What transformers' image processors do with their settings, as fields of ImageSettings."""

import re
from collections.abc import Callable
from typing import Any, get_args

from corert.columns.options import Resample, ScoringOptions
from corert.errors import RefusedError

Settings = Callable[[str], Any]
"""Gives the content of one of a model's JSON files, and {} for one that it lacks."""

FILTERS = get_args(Resample)
"""In the order of Pillow's numbers for them."""

IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_HALVES = {"image_mean": 0.5, "image_std": 0.5}
_OPENAI = {
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
_BILINEAR, _BICUBIC = {"resample": 2}, {"resample": 3}
_USUAL = {"do_resize": True, "do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True}


def _square(side: int) -> dict[str, Any]:
    return {"size": [side, side], "default_to_square": True}


def _shorter(side: int) -> dict[str, Any]:
    return {"size": {"shortest_edge": side}, "default_to_square": False}


def _crop(side: int, wanted: bool = True) -> dict[str, Any]:
    return {"crop_size": side, "do_center_crop": wanted}


# The defaults of each class that corert follows, by its name without "ImageProcessor".
PROCESSORS: dict[str, dict[str, Any]] = {
    "Beit": _BICUBIC | _HALVES | _square(224) | _crop(224, False),
    "Bit": _BICUBIC | _OPENAI | _shorter(224) | _crop(224),
    "Blip": _BICUBIC | _OPENAI | _square(384),
    "ChineseCLIP": _BICUBIC | _OPENAI | _shorter(224) | _crop(224),
    "CLIP": _BICUBIC | _OPENAI | _shorter(224) | _crop(224),
    "ConvNext": _BICUBIC | _HALVES | _shorter(384) | {"crop_pct": 0.875},
    "DeiT": _BICUBIC | _HALVES | _square(256) | _crop(224),
    "DINOv3ViT": _BILINEAR | IMAGENET | _square(224),
    "DPT": _BICUBIC | _HALVES | _square(384),
    "EfficientNet": _BICUBIC | _HALVES | _square(346) | _crop(289, False) | {"include_top": True},
    "Levit": _BICUBIC | IMAGENET | _shorter(224) | _crop(224),
    "MobileNetV1": _BILINEAR | _HALVES | _shorter(256) | _crop(224),
    "MobileNetV2": _BILINEAR | _HALVES | _shorter(256) | _crop(224),
    "MobileViT": _BICUBIC | _shorter(224) | _crop(256) | {"do_flip_channel_order": True},
    "OwlViT": _BICUBIC | _OPENAI | _square(768) | _crop(768, False),
    "PoolFormer": _BICUBIC | IMAGENET | _shorter(224) | _crop(224) | {"crop_pct": 0.9},
    "Pvt": _BICUBIC | IMAGENET | _square(224),
    "RTDetr": _BILINEAR | IMAGENET | _shorter(640) | {"size": [640, 640], "do_normalize": False},
    "Segformer": _BILINEAR | IMAGENET | _square(512),
    "Siglip": _BICUBIC | _HALVES | _shorter(224) | {"size": [224, 224]},
    "ViT": _BILINEAR | _HALVES | _square(224),
}
_NEVER_CROP = ("DPT", "RTDetr", "Segformer")
# Steps that one class has. The others take no notice of the setting.
_OWN_STEPS = {
    "do_flip_channel_order": "MobileViT",
    "include_top": "EfficientNet",
    "rescale_offset": "EfficientNet",
}
# For settings that name no class: the model types of each, besides that of its own name.
MODEL_TYPES = {
    "Beit": ("data2vec-vision",),
    "Bit": ("dinov2", "focalnet", "hiera"),
    "CLIP": ("aimv2", "altclip", "groupvit", "metaclip_2"),
    "ConvNext": ("convnextv2", "cvt", "regnet", "resnet"),
    "EfficientNet": ("align",),
    "MobileViT": ("mobilevitv2",),
    "Pvt": ("pvt_v2",),
    "ViT": ("dinat", "ijepa", "swiftformer", "swin", "swinv2", "vit_mae", "vit_msn"),
}
_OWN_RESIZING = "Give --image-resize to resize pictures in a way of your own"


def processor_settings(settings: Settings) -> dict[str, Any]:
    """From the file that transformers prefers."""
    nested = settings("processor_config.json").get("image_processor")
    return nested or settings("preprocessor_config.json")


def from_processor(settings: Settings, options: ScoringOptions) -> dict[str, Any]:
    given = processor_settings(settings)
    if not given:
        return {}
    name = _class_name(given, settings("config.json"))
    if name in PROCESSORS:
        given = {key: given[key] for key in given if _OWN_STEPS.get(key, name) == name}
        config = _USUAL | PROCESSORS[name] | given
    elif name and not options.image_resize:
        raise _refusal(f"is {name}'s, whose steps corert does not know", _OWN_RESIZING)
    elif steps := [step for step in _OWN_STEPS if given.get(step)]:
        raise _refusal(f"sets {steps[0]}, which only {_OWN_STEPS[steps[0]]}'s has", "Mend it")
    else:
        config = _USUAL | {"do_center_crop": "crop_size" in given} | given
    return _levels(name, config) | _geometry(name, config, options)


def _class_name(given: dict[str, Any], model: dict[str, Any]) -> str:
    """Empty for settings that belong to no class, and so have no defaults."""
    name = given.get("image_processor_type") or given.get("feature_extractor_type")
    if name := name or model.get("image_processor_type"):
        return re.sub("(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", name)
    kind = model.get("model_type") or ""
    for name in PROCESSORS:
        if name.lower() == kind.replace("_", "") or kind in MODEL_TYPES.get(name, ()):
            return name
    return kind


def _levels(name: str, config: dict[str, Any]) -> dict[str, Any]:
    rescale = config.get("rescale" if name == "OwlViT" else "do_rescale", config["do_rescale"])
    stated = {"scale": config["rescale_factor"] if rescale else 1}
    stated["bgr"] = bool(config.get("do_flip_channel_order")) or None
    if not config["do_normalize"] or name == "MobileViT":
        mean, std = [0.0], [1.0]
    elif "image_mean" in config and "image_std" in config:
        mean, std = _listed(config["image_mean"]), _listed(config["image_std"])
    else:
        return stated
    if rescale and config.get("rescale_offset"):
        mean = [value + 1 for value in mean]
    if config.get("include_top"):
        again = _listed(config["image_std"])
        std = [a * b for a, b in zip(std * (len(again) // len(std)), again, strict=True)]
    return stated | {"mean": mean, "std": std}


def _geometry(name: str, config: dict[str, Any], options: ScoringOptions) -> dict[str, Any]:
    stated: dict[str, Any] = {"resample": dict(enumerate(FILTERS)).get(config.get("resample", -1))}
    if config["do_resize"] and not (stated["resample"] or options.image_resample):
        raise _refusal("names no resampling filter that corert has", "Give --image-resample")
    if config.get("do_center_crop") and config.get("crop_size") and name not in _NEVER_CROP:
        height, width = _read_size(config["crop_size"], True)
        stated["crop"] = (height, width)
    stated["unrounded"] = name == "DINOv3ViT" or None
    if options.image_resize:
        return stated
    if config["do_resize"]:
        stated |= _resizing(name, config, stated.get("crop"))
    varies = isinstance(stated.get("resize"), int) and not stated.get("crop")
    if name and varies and not options.image_crop:
        remedy = "Give --image-crop to keep the centre, or --image-resize HEIGHTxWIDTH"
        raise _refusal("gives each picture its own size", remedy)
    # A picture alone is padded only to a `pad_size`, but by DPT and by classes unknown here.
    size, padded = stated.get("crop") or stated.get("resize"), config.get("pad_size")
    pads = name in ("", "DPT") or (padded and _read_size(padded, True) != size)
    unknown = {
        "do_pad": config.get("do_pad") and pads,
        "use_square_size": name == "CLIP" and config.get("use_square_size"),
        "keep_aspect_ratio": name == "DPT" and config.get("keep_aspect_ratio"),
    }
    if steps := [step for step, wanted in unknown.items() if wanted]:
        raise _refusal(f"sets {steps[0]}, which corert does not implement", _OWN_RESIZING)
    return stated


def _resizing(name: str, config: dict[str, Any], crop: Any) -> dict[str, Any]:
    size = _read_size(config.get("size"), config.get("default_to_square"))
    shorter = isinstance(size, int)
    if size is None or (name == "DPT" and shorter):
        raise _refusal(
            f"has the size {config.get('size')}, which corert cannot keep", _OWN_RESIZING
        )
    if name == "ConvNext" and shorter:
        # It crops while it resizes. A second crop must keep the same centre.
        if crop and any(side > size or (size - side) % 2 for side in crop):
            raise _refusal("crops twice, which corert does not implement", _OWN_RESIZING)
        resize = int(size / config["crop_pct"]) if size < 384 else (size, size)
        return {"resize": resize, "crop": crop or (size, size)}
    if name == "Levit" and shorter:
        size = int(256 / 224 * size)
    elif name == "PoolFormer" and config["crop_pct"] is not None:
        height, width = (int(side / config["crop_pct"]) for side in sides_of(size))
        size = height if shorter or size[0] == size[1] else (height, width)
    elif name == "DPT" and (step := config.get("ensure_multiple_of", 1)):
        size = tuple(round(side / step) * step for side in size)
    short = crop and any(side < kept for side, kept in zip(sides_of(size), crop, strict=True))
    return {"resize": size, "fill": (0, 0, 0) if short else None}


def sides_of(size: Any) -> tuple[int, int]:
    """Height and width, where one number stands for both."""
    return (size, size) if isinstance(size, int) else size


def _read_size(size: Any, square: bool | None) -> Any:
    """The shorter side, or height and width. None for a size of another kind."""
    if isinstance(size, int) and square is not None:
        return (size, size) if square else size
    if isinstance(size, list) and len(size) == 2:
        return (int(size[0]), int(size[1]))
    keys = {key for key in size if size[key]} if isinstance(size, dict) else set()
    if keys == {"height", "width"}:
        return (int(size["height"]), int(size["width"]))
    return int(size["shortest_edge"]) if keys == {"shortest_edge"} else None


def _listed(values: Any) -> list[float]:
    return [float(value) for value in (values if isinstance(values, list | tuple) else [values])]


def _refusal(what: str, remedy: str) -> RefusedError:
    return RefusedError(f"The model's image processor {what}. {remedy}.")
