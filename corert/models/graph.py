"""What only the ONNX graph itself can say about its outputs. The answers are cached."""

import json
import shutil
from hashlib import sha256
from pathlib import Path

from corert import cache
from corert.errors import RefusedError
from corert.models.layout import external_files
from corert.versions import code_version

FEATURES = "last_layer_input"


def endings(graph: Path) -> dict[str, str]:
    """For each output that is no longer logits, what `Tracer.ending` says that it is."""

    def build(target: Path) -> None:
        from corert.models.tracing import Tracer

        tracer = Tracer(graph)
        found = {output.name: tracer.ending(output.name) for output in tracer.model.graph.output}
        (target / "endings.json").write_text(json.dumps({k: v for k, v in found.items() if v}))

    folder = cache.entry("endings", repr(_identity(graph)), build)
    return json.loads((folder / "endings.json").read_bytes())


def without_last_layer(graph: Path, output: str) -> Path:
    """A copy of the graph whose one output, FEATURES, is what the last layer of `output` reads."""
    sources = [graph]

    def build(target: Path) -> None:
        from corert.models.tracing import Tracer

        tracer = Tracer(graph)
        if not tracer.expose_features(output, FEATURES):
            raise RefusedError(
                "--task embed writes the features that a classifier's last layer reads, but "
                f"{output!r} does not come from one dense layer. Export the model without its "
                "head, or name the output to embed with --model-output."
            )
        (target / graph.name).write_bytes(tracer.model.SerializeToString())
        for path in sources[1:]:
            copy = target / path.relative_to(graph.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)

    def list_weights(target: Path) -> None:
        (target / "names.json").write_text(json.dumps(external_files(graph)))

    names = cache.entry("external-files", repr(_identity(graph)), list_weights) / "names.json"
    sources += [graph.parent / name for name in json.loads(names.read_bytes())]
    return cache.entry("headless", repr((output, *map(_identity, sources))), build) / graph.name


def _identity(path: Path) -> object:
    """A small file can be rewritten within one tick of its timestamps, so its bytes count too."""
    stat = path.stat()
    content = sha256(path.read_bytes()).hexdigest() if stat.st_size < 1 << 20 else None
    code = code_version("models/graph.py", "models/tracing.py")
    return code, str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, content
