"""Reads an ONNX file and the external data that lies with it."""

import os
from collections.abc import Iterator
from functools import cache
from hashlib import file_digest, sha256
from math import prod
from pathlib import Path, PurePosixPath

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from corert.errors import ModelError
from corert.runtime.program import TensorSpec, compute_type

LARGEST_PROTO_BYTES = 2**31
"""Protobuf's own limit. A larger model keeps its weights as external data."""


class Source:
    """A model's description, and its tensors on demand."""

    def __init__(self, proto: onnx.ModelProto, path: Path | None = None) -> None:
        self.proto = proto
        self.path = path
        self._mapped = cache(lambda file: np.memmap(file, np.uint8, "r"))

    @staticmethod
    def read(path: Path) -> "Source":
        proto = onnx.ModelProto()
        try:
            if path.stat().st_size < LARGEST_PROTO_BYTES:
                proto.ParseFromString(path.read_bytes())
        except DecodeError:
            proto.Clear()
        if not proto.graph.output:
            raise ModelError(
                f"{path} is not an ONNX model, or is damaged. Give an .onnx file, a model folder "
                "or hf://owner/name."
            )
        return Source(proto, path)

    def files(self) -> tuple[Path, ...]:
        if self.path is None:
            return ()
        locations = {
            _external(tensor).get("location", "")
            for graph in (self.proto.graph, *self.proto.functions)
            for tensor in _tensors(graph)
            if tensor.data_location == onnx.TensorProto.EXTERNAL
        }
        return self.path, *(self._locate(location) for location in sorted(locations))

    def digest(self) -> str:
        if self.path is None:
            return sha256(self.proto.SerializeToString()).hexdigest()
        whole = sha256()
        for path in self.files():
            with path.open("rb") as file:
                whole.update(file_digest(file, "sha256").digest())
        return whole.hexdigest()

    def array(self, tensor: onnx.TensorProto) -> np.ndarray:
        """A tensor's values, in the type that the graph computes with."""
        dtype = element_type(tensor.data_type, f"The tensor {tensor.name!r}")
        try:
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                where = _external(tensor)
                start = int(where.get("offset", 0))
                size = prod(tensor.dims) * dtype.itemsize
                if min(start, *tensor.dims, 0) < 0 or int(where.get("length", size)) != size:
                    raise ValueError("its offset or length does not fit its shape")
                data = np.asarray(self._mapped(self._locate(where.get("location", ""))))
                array = data[start : start + size].view(dtype).reshape(tensor.dims)
            else:
                array = numpy_helper.to_array(tensor)
        except OSError as error:
            raise ModelError(f"Cannot read the model's weights: {error}.") from error
        except (ValueError, TypeError) as error:
            raise ModelError(f"The model's tensor {tensor.name!r} is damaged: {error}.") from error
        return array.astype(compute_type(dtype), copy=False)

    def _locate(self, location: str) -> Path:
        """External data must lie in the model's folder.

        A link may also lead to wherever the model's own link leads, as in the Hugging Face cache.
        """
        relative = PurePosixPath(location)
        if (
            self.path is not None
            and location
            and "\0" not in location
            and not relative.is_absolute()
            and ".." not in relative.parts
        ):
            path = self.path.parent / relative
            target = Path(os.path.realpath(path))
            if (
                target.is_relative_to(self.path.parent.resolve())
                or target.parent == self.path.resolve().parent
            ):
                if os.path.isfile(target):  # noqa: PTH113  (Path.is_file raises on a long name)
                    return path
                raise ModelError(
                    f"The model keeps weights in {path}, which is missing. Copy that file too."
                )
        raise ModelError(
            f"The model keeps weights in {location!r}, outside its own folder. "
            "Save it again with its external data beside it."
        )


def element_type(code: int, owner: str) -> np.dtype:
    try:
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise ModelError(f"{owner} has no valid element type.") from None
    if dtype.char not in "?bBhHiIlLqQefdO" and dtype.name != "bfloat16":
        raise ModelError(
            f"{owner} has the element type {dtype}, which corert does not run. "
            "Export the model with float32."
        )
    return dtype


def tensor_spec(value: onnx.ValueInfoProto) -> TensorSpec:
    if not value.name or not isinstance(value.name, str):
        raise ModelError("The model is malformed: an input or an output has no readable name.")
    if not value.type.HasField("tensor_type"):
        kind = (value.type.WhichOneof("value") or "untyped").removesuffix("_type")
        raise ModelError(
            f"The model's {value.name!r} is of kind {kind}. corert takes and gives only tensors."
        )
    tensor = value.type.tensor_type
    shape = tuple(
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        else size.dim_param or "?"
        for size in tensor.shape.dim
    )
    dtype = element_type(tensor.elem_type, f"The model's {value.name!r}")
    return TensorSpec(value.name, dtype, shape if tensor.HasField("shape") else None)


def _external(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: str(entry.value) for entry in tensor.external_data}


def _tensors(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.TensorProto]:
    yield from getattr(graph, "initializer", ())
    for node in graph.node:
        for attribute in node.attribute:
            yield from (attribute.t, *attribute.tensors)
            if attribute.HasField("g"):
                yield from _tensors(attribute.g)
