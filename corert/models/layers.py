"""The modules of sentence-transformers that follow pooling. Each maps vectors, one to a row."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from corert.errors import ModelError
from corert.models.files import ModelFiles


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def softmax(x: np.ndarray) -> np.ndarray:
    raised = np.exp(x - x.max(axis=1, keepdims=True))
    return raised / raised.sum(axis=1, keepdims=True)


ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "none": lambda x: x,
    "sigmoid": sigmoid,
    "softmax": softmax,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x * sigmoid(x),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf, "f")(x / math.sqrt(2))) / 2,
}


def activation_named(torch_class: str, owner: str) -> str:
    """The key in ACTIVATIONS for a name such as torch.nn.modules.activation.Tanh."""
    name = str(torch_class).rpartition(".")[2].lower().replace("identity", "none")
    if not str(torch_class).startswith("torch.") or name not in ACTIVATIONS:
        raise ModelError(
            f"{owner} has the activation {torch_class}, which corert does not implement. "
            "--task raw writes the graph's own outputs."
        )
    return name


@dataclass(frozen=True)
class Normalize:
    identity = "Normalize"

    def width(self, given: int) -> int:
        return given

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
        return vectors / np.maximum(norms, 1e-12).astype(np.float32)[:, None]


@dataclass(frozen=True, eq=False)
class Dense:
    identity: str
    weight: np.ndarray
    bias: np.ndarray | float
    activation: str
    residual: np.ndarray | None

    def width(self, given: int) -> int:
        _check_width("Dense", self.weight.shape[1], given)
        return len(self.weight)

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        # Unlike a BLAS product, einsum starts no threads and sums each row in one order.
        result = np.einsum("ij,kj->ik", vectors, self.weight) + self.bias
        result = ACTIVATIONS[self.activation](result)
        if self.residual is None:
            return result
        return result + np.einsum("ij,kj->ik", vectors, self.residual)


@dataclass(frozen=True, eq=False)
class LayerNorm:
    identity: str
    weight: np.ndarray
    bias: np.ndarray

    def width(self, given: int) -> int:
        _check_width("LayerNorm", len(self.weight), given)
        return len(self.weight)

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        centred = vectors - vectors.mean(axis=1, keepdims=True)
        spread = np.sqrt(centred.var(axis=1, keepdims=True) + 1e-5)
        return centred / spread * self.weight + self.bias


Layer = Normalize | Dense | LayerNorm


def read_layer(files: ModelFiles, kind: str, folder: str) -> Layer:
    config = files.settings(f"{folder}/config.json")
    for key in ("module_input_name", "module_output_name"):
        if config.get(key) not in (None, "sentence_embedding"):
            raise ModelError(
                f"The {kind} module in {folder}/ works on {config[key]}, which corert does not "
                "implement. --task raw writes the graph's own outputs."
            )
    if kind == "Normalize":
        return Normalize()
    path = files.path(f"{folder}/model.safetensors")
    if path is None or not config:
        raise ModelError(
            f"modules.json lists a {kind} module, but {folder}/ lacks config.json or "
            "model.safetensors. corert loads no pickle: save the model again with "
            "sentence-transformers, which writes both."
        )
    import safetensors

    try:
        content = path.read_bytes()
        weights = {name: _floats(**tensor) for name, tensor in safetensors.deserialize(content)}
        identity = f"{kind} {hashlib.sha256(content).hexdigest()[:16]}"
        if kind == "LayerNorm":
            return LayerNorm(identity, weights["norm.weight"], weights["norm.bias"])
        activation = activation_named(config.get("activation_function", "torch.Tanh"), folder)
        weight, residual = weights["linear.weight"], None
        if config.get("use_residual"):
            square = weight.shape[0] == weight.shape[1]
            residual = np.eye(len(weight), dtype="f") if square else weights["residual.weight"]
        bias = weights["linear.bias"] if config.get("bias", True) else 0.0
    except (OSError, KeyError, safetensors.SafetensorError) as error:
        raise ModelError(f"{path} is damaged ({error!r}). Copy it again.") from None
    identity += f" {activation}" + " residual" * (residual is not None)
    return Dense(identity, weight, bias, activation, residual)


def _floats(dtype: str, shape: list[int], data: bytes) -> np.ndarray:
    if dtype == "BF16":
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view("f").reshape(shape)
    kind = {"F16": "<f2", "F32": "<f4", "F64": "<f8"}[dtype]
    return np.frombuffer(data, kind).astype(np.float32).reshape(shape)


def _check_width(kind: str, wanted: int, given: int) -> None:
    if given not in (wanted, -1):
        raise ModelError(
            f"The model's {kind} module takes {wanted} numbers, but would get {given}. "
            "Check --pooling and --model-output."
        )
