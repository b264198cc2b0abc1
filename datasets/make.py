"""Writes the samples in this folder: python datasets/make.py. Every run gives the same rows."""

import csv
import json
import random
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
from onnx import helper, numpy_helper
from PIL import Image, ImageDraw

HERE = Path(__file__).parent

PRODUCTS = (
    "kettle",
    "backpack",
    "desk lamp",
    "keyboard",
    "rain jacket",
    "coffee grinder",
    "tent",
    "frying pan",
    "bike pump",
    "speaker",
)
VERDICTS = {
    1: ("The {} broke within a week.", "I regret buying this {}.", "A truly awful {}."),
    2: ("This {} is a let-down.", "The {} feels cheap, and it shows."),
    3: ("The {} does its job, no more.", "An ordinary {} at an ordinary price."),
    4: ("A good {} for the money.", "I am happy with this {}."),
    5: ("The best {} I have owned!", "I love this {}.", "What a wonderful {}."),
}
COMPLAINTS = (
    "Support never answered my messages.",
    "It arrived late, scratched, and without a manual.",
    'The box says "built to last", which it is not.',
    "I have asked for a refund.",
)
PRAISE = (
    "It arrived a day early and was well packed.",
    "After six months of daily use it still looks new.",
    "I bought a second one for the café downstairs.",
    "Setting it up took two minutes.",
)


def write_reviews(count: int = 200) -> None:
    choose = random.Random(0)
    rows = []
    for number in range(1, count + 1):
        product, stars = choose.choice(PRODUCTS), choose.randint(1, 5)
        details = COMPLAINTS if stars < 3 else PRAISE if stars > 3 else COMPLAINTS[:2] + PRAISE
        verdict = choose.choice(VERDICTS[stars]).format(product)
        text = " ".join([verdict, *choose.sample(details, choose.randint(0, 3))])
        rows.append({"id": number, "product": product, "stars": stars, "text": text})
    pq.write_table(pa.Table.from_pylist(rows), HERE / "reviews.parquet")
    with (HERE / "reviews.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    (HERE / "reviews.jsonl").write_text("".join(lines), encoding="utf-8")


def write_images() -> None:
    folder = HERE / "images"
    folder.mkdir(exist_ok=True)
    for name, size in (
        ("rings.jpg", (320, 240)),
        ("stripes.jpg", (240, 320)),
        ("checks.png", (256, 256)),
        ("spokes.webp", (400, 225)),
    ):
        image = Image.new("RGB", size, "ivory")
        draw = ImageDraw.Draw(image)
        x, y = size[0] // 2, size[1] // 2
        for step in range(12):
            if name.startswith("rings"):
                draw.circle((x, y), 120 - 10 * step, ("crimson", "white")[step % 2])
            elif name.startswith("stripes"):
                draw.line((0, 50 * step - 200, 240, 50 * step), "navy", 16)
            elif name.startswith("spokes"):
                draw.pieslice(
                    (x - 100, y - 100, x + 100, y + 100), 30 * step, 30 * step + 15, "teal"
                )
            else:
                for column in range(step % 2, 8, 2):
                    draw.rectangle((32 * column, 32 * step, 32 * column + 31, 32 * step + 31), 0)
        image.save(folder / name)


def write_customers(count: int = 1000) -> None:
    generator = np.random.default_rng(0)
    features = {
        "months": generator.integers(1, 72, count),
        "monthly_bill": generator.uniform(15, 110, count).round(2),
        "support_calls": generator.poisson(1.5, count),
        "days_idle": generator.integers(0, 60, count),
    }
    pq.write_table(
        pa.table({"id": np.arange(1, count + 1), **features}), HERE / "customers.parquet"
    )

    leaving = np.array([-0.05, 0.015, 0.5, 0.03], np.float32)
    graph = helper.make_graph(
        [helper.make_node("Gemm", ["features", "weights", "bias"], ["logits"])],
        "churn",
        [helper.make_tensor_value_info("features", onnx.TensorProto.FLOAT, ["rows", 4])],
        [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["rows", 2])],
        [
            numpy_helper.from_array(np.stack([0 * leaving, leaving], axis=1), "weights"),
            numpy_helper.from_array(np.array([0, -1.8], np.float32), "bias"),
        ],
    )
    folder = HERE / "churn-model"
    folder.mkdir(exist_ok=True)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "model.onnx")
    (folder / "features.json").write_text(json.dumps(list(features)) + "\n")
    (folder / "labels.json").write_text(json.dumps(["stays", "leaves"]) + "\n")


if __name__ == "__main__":
    write_reviews()
    write_images()
    write_customers()
