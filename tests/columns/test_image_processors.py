"""Pixels against those of transformers' own image processors, and of timm's transforms."""

import json

import numpy as np
import pytest
from PIL import Image

from corert import RefusedError
from corert.columns.image_processors import MODEL_TYPES, PROCESSORS
from corert.columns.image_settings import check_image_files
from corert.columns.options import ScoringOptions
from tests.columns import tiny
from tests.columns.test_images import see

PICTURES = [tiny.picture(*size) for size in ((47, 30), (31, 52), (16, 16), (9, 7))]
CONTENTS = [tiny.encoded(picture) for picture in PICTURES]
WITH_PILLOW = [name for name in PROCESSORS if name != "DINOv3ViT"]
CROP = {"do_center_crop": True, "crop_size": 16}
SQUARE = {"size": {"height": 16, "width": 16}}


def free_model(folder, files=None):
    return tiny.identity(folder, "n,3,h,w", files=files)


def assert_as_transformers(model, pictures=CONTENTS):
    from transformers.image_utils import load_image
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    processor, expected = AutoImageProcessor.from_pretrained(model, backend="pil"), []
    for content in pictures:
        (model / "picture").write_bytes(content)
        expected.append(processor(load_image(str(model / "picture")))["pixel_values"][0])
    tiny.assert_close(see(model, pictures), expected, 1e-6)


@pytest.mark.parametrize("name", WITH_PILLOW)
def test_a_class_has_its_own_defaults(tmp_path, name):
    config = {"image_processor_type": f"{name}ImageProcessor"}
    assert_as_transformers(free_model(tmp_path, {"preprocessor_config.json": config}), CONTENTS[:1])


@pytest.mark.parametrize("name", WITH_PILLOW)
def test_a_bare_size_means_what_the_class_takes_it_for(tmp_path, name):
    config = {"feature_extractor_type": f"{name}FeatureExtractor", "size": 20} | CROP
    if name == "RTDetr":
        config["default_to_square"] = True
    assert_as_transformers(free_model(tmp_path, {"preprocessor_config.json": config}))


SAVED = [
    ("Beit", {"size": {"height": 19, "width": 23}, "crop_size": 16}),
    ("Bit", {"size": {"shortest_edge": 19}, "crop_size": {"height": 12, "width": 17}}),
    ("CLIP", {"size": {"shortest_edge": 13}, "crop_size": 16, "resample": 1}),
    ("CLIP", {"do_resize": False, "crop_size": 6}),
    ("ConvNext", {"size": {"shortest_edge": 16}, "crop_pct": 0.8}),
    ("ConvNext", {"size": {"shortest_edge": 16}, "crop_size": 8}),
    ("DeiT", {"size": {"height": 11, "width": 21}, "crop_size": 16, "resample": 0}),
    ("DPT", SQUARE | {"ensure_multiple_of": 7}),
    ("EfficientNet", SQUARE | tiny.IMAGENET),
    ("EfficientNet", SQUARE | tiny.IMAGENET | {"do_normalize": False}),
    ("EfficientNet", SQUARE | {"rescale_offset": True, "rescale_factor": 1 / 127.5}),
    ("EfficientNet", SQUARE | {"rescale_offset": True, "do_rescale": False, "include_top": False}),
    ("Levit", SQUARE | {"crop_size": 12}),
    ("MobileViT", {"size": {"shortest_edge": 18}, "crop_size": 16, "do_normalize": True}),
    ("MobileViT", {"size": {"shortest_edge": 18}, "crop_size": 16, "do_flip_channel_order": False}),
    ("PoolFormer", SQUARE | {"crop_size": 16, "crop_pct": 0.8}),
    ("PoolFormer", {"size": {"height": 16, "width": 20}, "crop_size": 16}),
    ("Siglip", SQUARE | {"do_rescale": False}),
    ("ViT", SQUARE | {"do_pad": True, "image_mean": 0.3, "image_std": 0.2}),
    ("ViT", SQUARE | {"do_pad": True, "pad_size": {"height": 16, "width": 16}}),
    ("ViT", SQUARE | {"do_flip_channel_order": True, "include_top": True, "crop_pct": 0.5}),
]


@pytest.mark.parametrize(("name", "settings"), SAVED)
def test_settings_that_transformers_saved(tmp_path, name, settings):
    import transformers

    getattr(transformers, f"{name}ImageProcessorPil")(**settings).save_pretrained(tmp_path)
    assert_as_transformers(free_model(tmp_path))


@pytest.mark.parametrize(
    "files",
    [
        {"config.json": {"model_type": "resnet"}, "preprocessor_config.json": {"size": 16}},
        {"config.json": {"model_type": "swin"}, "preprocessor_config.json": {"size": 16}},
        {
            "config.json": {"model_type": "mobilenet_v2"},
            "preprocessor_config.json": {"size": 20, "crop_size": 16},
        },
        {
            "preprocessor_config.json": {"image_processor_type": "ViTImageProcessorFast"}
            | {"size": 16, "do_normalize": None, "do_center_crop": None, "crop_size": None}
        },
        {
            "preprocessor_config.json": {"image_processor_type": "ViTImageProcessor", "size": 8},
            "processor_config.json": {
                "image_processor": {"image_processor_type": "BlipImageProcessor", "size": 16}
            },
        },
    ],
)
def test_the_class_and_its_file_are_found_as_transformers_finds_them(tmp_path, files):
    assert_as_transformers(free_model(tmp_path, files))


def test_model_types_have_the_class_that_transformers_gives_them():
    from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES

    for name, kinds in MODEL_TYPES.items():
        for kind in kinds:
            assert f"{name}ImageProcessor" in IMAGE_PROCESSOR_MAPPING_NAMES[kind].values()


def test_alpha_is_dropped_as_in_the_pipelines(tmp_path):
    config = {"image_processor_type": "SiglipImageProcessor", "do_convert_rgb": True} | SQUARE
    clear = tiny.picture().convert("RGBA")
    clear.putalpha(tiny.picture(seed=1).convert("L"))
    model = free_model(tmp_path, {"preprocessor_config.json": config})
    assert_as_transformers(model, [tiny.encoded(clear), tiny.encoded(clear.convert("P"))])


def test_dinov3_resizes_floats(tmp_path):
    """Its processor needs torchvision, whose resizing is this call."""
    import torch

    config = {"image_processor_type": "DINOv3ViTImageProcessorFast"} | SQUARE
    mean, std = tiny.IMAGENET.values()
    expected = []
    for picture in PICTURES:
        scaled = torch.tensor(np.asarray(picture) / 255).permute(2, 0, 1)[None]
        resized = torch.nn.functional.interpolate(scaled, 16, mode="bilinear", antialias=True)
        expected.append(((resized[0].numpy().T - mean) / std).T)
    model = free_model(tmp_path, {"preprocessor_config.json": config})
    tiny.assert_close(see(model, CONTENTS), expected, 1e-6)


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("Donut", SQUARE, "Donut"),
        ("Perceiver", SQUARE, "Perceiver"),
        ("ViT", SQUARE | {"do_pad": True, "pad_size": 20}, "do_pad"),
        ("ViT", {"size": {"max_height": 16, "max_width": 16}}, "max_height"),
        ("CLIP", {"size": {"shortest_edge": 16, "longest_edge": 20}}, "longest_edge"),
        ("CLIP", {"use_square_size": True}, "use_square_size"),
        ("CLIP", {"do_center_crop": False}, "its own size"),
        ("DPT", {"keep_aspect_ratio": True}, "keep_aspect_ratio"),
        ("ConvNext", {"size": 17} | CROP, "crops twice"),
    ],
)
def test_other_rules_are_refused_from_the_files_alone(tmp_path, name, settings, cause):
    config = {"image_processor_type": f"{name}ImageProcessor", "resample": 3} | settings
    config |= {"do_normalize": False}
    files = {"preprocessor_config.json": config}
    with pytest.raises(RefusedError, match=f"{cause}.*--image-resize"):
        check_image_files(ScoringOptions(model="m"), lambda name: files.get(name, {}))
    pixels = see(free_model(tmp_path, files), CONTENTS[:1], image_resize="8x8")
    tiny.assert_close(pixels, [np.asarray(PICTURES[0].resize((8, 8))).transpose(2, 0, 1) / 255])


def test_a_model_of_bytes_gets_them_whatever_the_files_say(tmp_path):
    config = {"image_processor_type": "BlipImageProcessor", "size": 16}
    model = tiny.identity(
        tmp_path, "n,16,16,3", "uint8", files={"preprocessor_config.json": config}
    )
    np.testing.assert_array_equal(
        see(model, CONTENTS[:1])[0], np.ravel(PICTURES[0].resize((16, 16)))
    )


def timm_model(folder, **config):
    return free_model(folder, {"config.json": json.dumps({"pretrained_cfg": config})})


@pytest.mark.parametrize(
    ("config", "resized", "box"),
    [
        ({"test_input_size": [3, 20, 20], "test_crop_pct": 1.0}, (28, 19), (6, 2, 22, 18)),
        ({"crop_mode": "squash"}, (19, 19), (2, 2, 18, 18)),
        ({"crop_mode": "border"}, (19, 13), (2, -1, 18, 15)),
        ({"input_size": [3, 16, 30]}, (35, 23), (2, 4, 32, 20)),
        ({"crop_pct": 1.2}, (19, 13), (2, -1, 18, 15)),
    ],
)
def test_timm_settings(tmp_path, config, resized, box):
    """timm's transforms need torchvision. The sizes here follow from their source."""
    picture = tiny.picture(60, 40)
    model = timm_model(tmp_path, **{"input_size": [3, 16, 16], "crop_pct": 0.84} | config)
    fill = (124, 116, 104) if config.get("crop_mode") == "border" else 0
    canvas = Image.new("RGB", (box[2] - box[0], box[3] - box[1]), fill)
    canvas.paste(picture.resize(resized, Image.Resampling.BICUBIC), (-box[0], -box[1]))
    mean, std = tiny.IMAGENET.values()
    expected = ((np.asarray(canvas) / 255 - mean) / std).transpose(2, 0, 1)
    tiny.assert_close(see(model, [tiny.encoded(picture)]), [expected], 1e-6)
