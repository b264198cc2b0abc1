"""What only the ONNX graph itself can say about its outputs. The answer is cached."""

import json
from pathlib import Path

from corert import cache
from corert.models.files import ModelFiles

_SAME_VALUES = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "ZipMap")


def last_operators(files: ModelFiles) -> dict[str, str]:
    """For each output, the type of the last operator that changes its values."""
    stat = files.onnx.stat()
    identity = (str(files.onnx.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)

    def build(target: Path) -> None:
        import onnx

        graph = onnx.load(files.onnx, format="protobuf", load_external_data=False).graph
        makers: dict[str, str] = {}
        for node in graph.node:
            passed_on = node.op_type in _SAME_VALUES and node.input
            maker = makers.get(node.input[0], "") if passed_on else node.op_type
            makers.update(dict.fromkeys(node.output, maker))
        operators = {output.name: makers.get(output.name, "") for output in graph.output}
        (target / "operators.json").write_text(json.dumps(operators))

    folder = cache.entry("last-operators", repr(identity), build)
    return json.loads((folder / "operators.json").read_bytes())
