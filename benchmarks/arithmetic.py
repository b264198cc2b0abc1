"""The multiplications that a job needs, as its graph spells them: no padding and no Winograd."""

import json
import math
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.catalogue import Job
from benchmarks.peers.files import read_all
from benchmarks.peers.plan import Plan
from benchmarks.peers.scoring import encode, open_tokenizer
from benchmarks.zoo import sample_feeds


def graph_flops(model: Path, batches: list[dict[str, np.ndarray]]) -> list[int]:
    """Operations in MatMul, Gemm and Conv for each batch, from the shapes in a profile."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.enable_profiling = True
    with tempfile.TemporaryDirectory() as folder:
        options.profile_file_prefix = f"{folder}/profile"
        session = onnxruntime.InferenceSession(model, options)
        for feeds in batches:
            session.run(None, feeds)
        events = json.loads(Path(session.end_profiling()).read_text())
    totals = [0]
    for event in events:
        details = event["args"]
        if event["name"] == "model_run":
            totals.append(0)
        elif details.get("op_name") in ("MatMul", "Gemm", "Conv"):
            data, weights = (next(iter(i.values())) for i in details["input_type_shape"][:2])
            (output,) = details["output_type_shape"][0].values()
            depth = math.prod(weights[1:]) if details["op_name"] == "Conv" else data[-1]
            totals[-1] += 2 * depth * math.prod(output)
    return totals[:-1]


def job_flops(job: Job, plan: Plan) -> float:
    model = Path(plan.model, "model.onnx")
    row = {name: array[:1] for name, array in sample_feeds(job.model).items()}
    if "input_ids" not in row:
        return job.rows * graph_flops(model, [row])[0]
    # A transformer's cost is quadratic in the length, so three lengths fix it.
    probes = [8, 32, 64]
    costs = graph_flops(model, [{name: ids[:, :n] for name, ids in row.items()} for n in probes])
    table = read_all(plan)
    encodings = encode(open_tokenizer(plan.model), [table[name] for name in plan.columns])
    return float(np.polyval(np.polyfit(probes, costs, 2), list(map(len, encodings))).sum())
