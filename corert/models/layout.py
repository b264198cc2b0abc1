"""Which of a folder's or a repository's files make up the model."""

from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from corert.errors import ModelError
from corert.models.side_files import refuse_misspelt

CARD = "README.md"
SUBFOLDERS = ("onnx", "*_Pooling", "*_Dense", "*_LayerNorm", "*_Normalize")
"""The folders in a model's own that can hold some of its files."""

_SENTENCE_SETTINGS = (
    "modules.json",
    "sentence_*_config.json",
    "config_sentence_transformers.json",
    *(f"{folder}/config.json" for folder in SUBFOLDERS[1:]),
    "*_Dense/model.safetensors",
    "*_LayerNorm/model.safetensors",
)
ORIGINAL_SETTINGS = ("config.json", "tokenizer_config.json", *_SENTENCE_SETTINGS)
"""What an ONNX copy takes from its original."""
SETTINGS = (
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "vocab.txt",
    "preprocessor_config.json",
    "processor_config.json",
    *_SENTENCE_SETTINGS,
    "features.json",
    "categories.json",
    "labels.json",
)
_FOR_EXPORT = (
    "model.safetensors",
    "model-*.safetensors",
    "model.safetensors.index.json",
    "vocab.json",
    "merges.txt",
    "*.model",
)
# Outputs record the digest of these, so a change of this list makes every export another model.
# What any other file says is in the fingerprint by its value.
IN_EXPORT_DIGEST = (
    *_FOR_EXPORT,
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "preprocessor_config.json",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "*_Pooling/config.json",
    "features.json",
    "categories.json",
    "labels.json",
)
_PICKLES = ("*.bin", "*.pt", "*.pth", "*.ckpt", "*.pkl", "*.joblib")


def matching(names: Iterable[str], patterns: Collection[str]) -> list[str]:
    """As in a shell, a star does not cross a slash."""
    globs = [pattern for pattern in patterns if "*" in pattern]
    return sorted(
        name
        for name in names
        if name in patterns
        or any(name.count("/") == p.count("/") and fnmatchcase(name, p) for p in globs)
    )


def choose_graph(names: list[str], where: str) -> str | None:
    """The .onnx file to run, or None where safetensors weights have to be exported."""
    for usual in ("model.onnx", "onnx/model.onnx"):
        if usual in names:
            return usual
    graphs = matching(names, ("*.onnx", "onnx/*.onnx"))
    exportable = "config.json" in names and matching(names, ("model*.safetensors",))
    # Beside the original weights, onnx/model_qint8.onnx and its like are lossy variants.
    if exportable and not matching(graphs, ("*.onnx",)):
        return None
    if len(graphs) == 1:
        return graphs[0]
    if graphs:
        raise ModelError(
            f"{where} holds several models: {', '.join(graphs)}. "
            "Add the path of one of them to --model."
        )
    if pickles := matching(names, _PICKLES):
        raise ModelError(
            f"{where} has its weights only in {pickles[0]}, a pickle. Loading a pickle can run "
            "code, so corert does not. Save the model as safetensors or export it to ONNX."
        )
    raise ModelError(
        f"{where} holds no model. Expected an .onnx file, or config.json with model.safetensors."
    )


def settings_folder(graph: str) -> PurePosixPath:
    """Hub repositories keep the graph in onnx/ and the settings one level up."""
    folder = PurePosixPath(graph).parent
    return folder.parent if folder.name == "onnx" else folder


def needed_files(names: list[str], graph: str | None) -> list[str]:
    """The names that scoring with this graph, or exporting where there is none, can need.

    External data is among them only under its usual names. `external_files` has the graph's word.
    """
    refuse_misspelt(names, graph)
    if graph is None:
        return matching(names, SETTINGS + _FOR_EXPORT)
    path = PurePosixPath(graph)
    weights = {f"{graph}.data", f"{graph}_data", str(path.with_suffix(".data"))}
    needed = {name for name in names if name in weights or name.startswith(f"{graph}_data_")}
    for folder in {path.parent, settings_folder(graph)}:
        inside = [PurePosixPath(name) for name in names]
        relative = [str(name.relative_to(folder)) for name in inside if name.is_relative_to(folder)]
        patterns = (*SETTINGS, CARD) if is_bare_copy(relative) else SETTINGS
        needed.update(str(folder / name) for name in matching(relative, patterns))
    return sorted({graph, *needed})


def is_bare_copy(names: Iterable[str]) -> bool:
    """Whether a model has neither its library's weights nor sentence-transformers' files."""
    return not matching(names, ("modules.json", "model*.safetensors", "pytorch_model*.bin"))


def external_files(graph: Path) -> list[str]:
    """The files that a graph keeps its weights in, relative to the graph's folder.

    Places outside that folder, and a damaged graph, are left for the compiler to refuse.
    """
    import onnx
    from google.protobuf.message import DecodeError

    def tensors(body: Any) -> Iterator[Any]:
        yield from getattr(body, "initializer", ())
        for attribute in (attribute for node in body.node for attribute in node.attribute):
            yield from (attribute.t, *attribute.tensors)
            if attribute.HasField("g"):
                yield from tensors(attribute.g)

    try:
        model = onnx.load(graph, format="protobuf", load_external_data=False)
    except DecodeError:
        return []
    places = {
        PurePosixPath(entry.value)
        for body in (model.graph, *model.functions)
        for tensor in tensors(body)
        for entry in tensor.external_data
        if entry.key == "location" and tensor.data_location == onnx.TensorProto.EXTERNAL
    }
    inside = (place for place in places if not place.is_absolute() and ".." not in place.parts)
    return sorted(str(place) for place in inside if place.parts)
