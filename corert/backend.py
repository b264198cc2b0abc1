"""The onnx.backend interface, through which ONNX's own test suite runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from corert.compiler.pipeline import compile_program
from corert.compiler.source import Source
from corert.errors import InputError, RefusedError
from corert.runtime.model import Model


class Prepared(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """`inputs` is a mapping by name, a list in the model's order, or the only array."""
        if not isinstance(inputs, Mapping):
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [spec.name for spec in self.model.inputs]
            if len(given) != len(names):
                raise InputError(f"The model takes {len(names)} inputs, not {len(given)}.")
            inputs = dict(zip(names, given, strict=True))
        results = self.model.run(inputs)
        names = [spec.name for spec in self.model.outputs]
        return base.namedtupledict("Outputs", names)(*(results[name] for name in names))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        try:
            cls.prepare(model, device)
        except RefusedError:
            return False
        return True

    @classmethod
    def prepare(
        cls,
        model: onnx.ModelProto,
        device: str = "CPU",
        *,
        optimise: bool = True,
        threads: int = 1,
        **options: Any,
    ) -> Prepared:
        """Compiles in memory, past the compile cache."""
        if not cls.supports_device(device):
            raise RefusedError(f"corert does not run on {device}. Give the device CPU.")
        make = partial(compile_program, Source(model))
        program = replace(make(optimise=optimise), unoptimised=partial(make, optimise=False))
        return Prepared(Model(program, threads=threads))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype, tuple[int, ...]]] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        graph = helper.make_graph(
            [node],
            node.op_type,
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
                )
                for name, x in arrays.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opset = options.get("opset_version", onnx.defs.onnx_opset_version())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, opset)])
        return cls.prepare(onnx.shape_inference.infer_shapes(model), device).run(arrays)


supports_device = Backend.supports_device
is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
