"""ONNX Runtime and OpenVINO behind one calling convention."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np


@dataclass(frozen=True)
class Engine:
    inputs: list[str]
    run: Callable[[dict[str, np.ndarray]], list[np.ndarray]]  # valid until the next call


def open_onnxruntime(path: str, threads: int, cache: str) -> Engine:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return Engine([i.name for i in session.get_inputs()], lambda feeds: session.run(None, feeds))


def open_openvino(path: str, threads: int, cache: str, precision: str = "f32") -> Engine:
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": 1,
        "ENABLE_CPU_PINNING": False,  # or every worker is pinned to the same core
        "CACHE_DIR": cache,
    }
    model = openvino.Core().compile_model(path, "CPU", settings)
    request = model.create_infer_request()
    return Engine(
        [i.any_name for i in model.inputs],
        lambda feeds: list(request.infer(feeds, share_inputs=True, share_outputs=True).values()),
    )


Opener = Callable[[str, int, str], Engine]
ENGINES: dict[str, Opener] = {"onnxruntime": open_onnxruntime, "openvino": open_openvino}
"""In float32."""
ALL_ENGINES = ENGINES | {"openvino-bf16": partial(open_openvino, precision="bf16")}
