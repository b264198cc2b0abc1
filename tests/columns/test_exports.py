"""Tiny models in safetensors, exported by corert, against their own libraries."""

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules as parts

from corert import Scorer
from tests.columns import tiny

pytestmark = pytest.mark.slow

TEXTS = ["a b c", "H a", "d e f g a b c d e f g h a b c d e"]
PICTURES = [tiny.picture(seed=seed) for seed in range(2)]
LAYERS = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
LAYERS |= {"num_attention_heads": 2}
VISION = LAYERS | {"image_size": 16, "patch_size": 8}
TEXT = LAYERS | {"vocab_size": len(tiny.WORDS), "max_position_embeddings": 12}
TEXT |= {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}


def save(folder, kind, config, **arguments):
    torch.manual_seed(0)
    model = kind(config, **arguments).eval()
    model.save_pretrained(folder)
    return model


def tokenizer(folder, **settings):
    made = transformers.TokenizersBackend(
        tokenizer_object=tiny.tokenizer(), pad_token="[PAD]", model_max_length=12, **settings
    )
    made.save_pretrained(folder)
    return made


def pixels(folder):
    processor = transformers.ViTImageProcessor(size={"height": 16, "width": 16})
    processor.save_pretrained(folder)
    return processor(PICTURES, return_tensors="pt")


def assert_embeds(folder, column, expected):
    cells = [tiny.encoded(picture) for picture in PICTURES] if column == "image" else TEXTS
    scored = Scorer(folder, normalize=False)(pa.table({column: cells}))
    tiny.assert_close(scored["embedding"].to_pylist(), np.asarray(expected.detach()))


def test_clip_embeds_with_the_tower_that_the_column_asks_for(tmp_path):
    config = transformers.CLIPConfig(text_config=TEXT, vision_config=VISION, projection_dim=6)
    model = save(tmp_path, transformers.CLIPModel, config)
    tokens = tokenizer(tmp_path)(TEXTS, padding=True, truncation=True, return_tensors="pt")
    assert_embeds(tmp_path, "image", model.get_image_features(**pixels(tmp_path)).pooler_output)
    assert_embeds(tmp_path, "text", model.get_text_features(**tokens).pooler_output)


def test_one_tower_keeps_its_projection(tmp_path):
    config = transformers.CLIPVisionConfig(projection_dim=6, **VISION)
    model = save(tmp_path, transformers.CLIPVisionModelWithProjection, config)
    assert_embeds(tmp_path, "image", model(**pixels(tmp_path)).image_embeds)


def test_siglip_pads_its_texts(tmp_path):
    model = save(tmp_path, transformers.SiglipTextModel, transformers.SiglipTextConfig(**TEXT))
    encode = tokenizer(tmp_path, model_input_names=["input_ids"])
    tokens = encode(TEXTS, padding="max_length", truncation=True, return_tensors="pt")
    assert_embeds(tmp_path, "text", model(**tokens).pooler_output)


def test_a_vit_without_a_pooler_gives_its_class_token(tmp_path):
    config = transformers.ViTConfig(**VISION)
    model = save(tmp_path, transformers.ViTModel, config, add_pooling_layer=False)
    assert_embeds(tmp_path, "image", model(**pixels(tmp_path)).last_hidden_state[:, 0])


def test_a_t5_encoder_with_a_dense_module(tmp_path):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=len(tiny.WORDS), **sizes)
    save(tmp_path / "t5", transformers.T5ForConditionalGeneration, config)
    tokenizer(tmp_path / "t5")
    modules = [parts.Transformer(str(tmp_path / "t5")), parts.Pooling(16), parts.Dense(16, 5)]
    model = SentenceTransformer(modules=modules)
    model.save(str(tmp_path / "model"), create_model_card=False)
    assert_embeds(tmp_path / "model", "text", model.encode(TEXTS, convert_to_tensor=True))
