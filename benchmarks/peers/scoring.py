"""Arrow columns to results: the function that every peer maps over the data."""

import contextlib
import io
import queue
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.peers.engines import ALL_ENGINES, Engine
from benchmarks.peers.plan import Plan

Score = Callable[[Sequence[Any]], np.ndarray]

MAX_TOKENS = 512
RESIZED, CROPPED = 256, 224
MEAN = np.array([0.485, 0.456, 0.406], np.float32)[:, None, None]
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)[:, None, None]


def open_tokenizer(folder: str) -> Any:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    return tokenizer


def encode(tokenizer: Any, columns: Sequence[Any]) -> list[Any]:
    texts = [column.to_pylist() for column in columns]
    return tokenizer.encode_batch_fast(
        texts[0] if len(texts) == 1 else list(zip(*texts, strict=True))
    )


def _text(plan: Plan, engine: Engine) -> Score:
    tokenizer = open_tokenizer(plan.model)

    def call(encodings: list[Any]) -> np.ndarray:
        ids, types, mask = np.zeros((3, len(encodings), max(map(len, encodings))), np.int64)
        for row, encoding in enumerate(encodings):
            length = len(encoding)
            ids[row, :length], types[row, :length] = encoding.ids, encoding.type_ids
            mask[row, :length] = 1
        feeds = {"input_ids": ids, "token_type_ids": types, "attention_mask": mask}
        output = engine.run({name: feeds[name] for name in engine.inputs})[0]
        if plan.kind == "pairs":
            return output.copy()
        total = np.einsum("rtw,rt->rw", output, mask.astype(np.float32))
        return total / np.linalg.norm(total, axis=1, keepdims=True)

    def score(columns: Sequence[Any]) -> np.ndarray:
        encodings = encode(tokenizer, columns)
        order = np.argsort([len(encoding) for encoding in encodings], kind="stable")
        results = [
            call([encodings[row] for row in order[start : start + plan.batch]])
            for start in range(0, len(order), plan.batch)
        ]
        return np.concatenate(results)[np.argsort(order)]

    return score


def _image(plan: Plan, engine: Engine) -> Score:
    from PIL import Image, ImageOps

    def pixels(data: bytes) -> np.ndarray:
        image: Image.Image = Image.open(io.BytesIO(data))
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode != "RGB":
            image = image.convert("RGB")
        width, height = (RESIZED * side // min(image.size) for side in image.size)
        left, top = (width - CROPPED) // 2, (height - CROPPED) // 2
        resized = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))
        return resized[top : top + CROPPED, left : left + CROPPED].transpose(2, 0, 1)

    def call(images: list[bytes]) -> np.ndarray:
        batch = np.empty((len(images), 3, CROPPED, CROPPED), np.float32)
        for row, data in enumerate(images):
            batch[row] = pixels(data)
        batch *= 1 / (255 * DEVIATION)
        batch -= MEAN / DEVIATION
        return engine.run({engine.inputs[0]: batch})[0].copy()

    def score(columns: Sequence[Any]) -> np.ndarray:
        starts = range(0, len(columns[0]), plan.batch)
        return np.concatenate([call(columns[0][s : s + plan.batch].to_pylist()) for s in starts])

    return score


def _table(plan: Plan, engine: Engine) -> Score:
    # Rows that are a power of two long would share cache sets while they are transposed.
    tile = np.empty((len(plan.columns), plan.batch + 16), np.float32)

    def score(columns: Sequence[Any]) -> np.ndarray:
        arrays = [column.to_numpy(zero_copy_only=False) for column in columns]
        results = np.empty((len(arrays[0]), 1), np.float32)
        for start in range(0, len(results), plan.batch):
            rows = min(plan.batch, len(results) - start)
            for index, array in enumerate(arrays):
                tile[index, :rows] = array[start : start + rows]
            batch = np.ascontiguousarray(tile[:, :rows].T)
            results[start : start + rows] = engine.run({engine.inputs[0]: batch})[0]
        return results

    return score


KINDS = {"text": _text, "pairs": _text, "image": _image, "table": _table}


class Scorer:
    """One single-threaded copy of the model."""

    def __init__(self, plan: Plan, threads: int = 1) -> None:
        engine = ALL_ENGINES[plan.engine](f"{plan.model}/model.onnx", threads, plan.engine_cache)
        self.plan = plan
        self.score = KINDS[plan.kind](plan, engine)

    def results(self, columns: Sequence[Any]) -> pa.Array:
        values = self.score(columns)
        # pa.array would import pandas.
        flat = pa.Array.from_buffers(pa.float32(), values.size, [None, pa.py_buffer(values)])
        if values.shape[1] == 1:
            return flat
        return pa.FixedSizeListArray.from_arrays(flat, values.shape[1])

    def __call__(self, table: pa.Table) -> pa.Table:
        results = self.results([table[name] for name in self.plan.columns])
        return table.select([self.plan.key]).append_column("result", results)


_idle: dict[str, queue.SimpleQueue[Scorer]] = {}


@contextlib.contextmanager
def idle_scorer(plan: Plan) -> Iterator[Scorer]:
    """A copy that this process already has and no thread is using, or else a new one."""
    copies = _idle.setdefault(plan.output, queue.SimpleQueue())
    try:
        scorer = copies.get_nowait()
    except queue.Empty:
        scorer = Scorer(plan)
    yield scorer
    copies.put(scorer)
