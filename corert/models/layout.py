"""Which of a folder's or a repository's files make up the model."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from corert.errors import ModelError

SETTINGS = (
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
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
_FOR_EXPORT = (
    "model.safetensors",
    "model-*.safetensors",
    "model.safetensors.index.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "*.model",
)
_PICKLES = ("*.bin", "*.pt", "*.pth", "*.ckpt", "*.pkl", "*.joblib")


def matching(names: Iterable[str], patterns: Iterable[str]) -> list[str]:
    """As in a shell, a star does not cross a slash."""
    return sorted(
        name
        for name in names
        if any(name.count("/") == p.count("/") and fnmatchcase(name, p) for p in patterns)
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
    """The names that scoring with this graph, or exporting where there is none, can need."""
    if graph is None:
        return matching(names, SETTINGS + _FOR_EXPORT)
    path = PurePosixPath(graph)
    weights = {f"{graph}.data", f"{graph}_data", str(path.with_suffix(".data"))}
    needed = {name for name in names if name in weights or name.startswith(f"{graph}_data_")}
    for folder in {path.parent, settings_folder(graph)}:
        inside = [PurePosixPath(name) for name in names]
        relative = [str(name.relative_to(folder)) for name in inside if name.is_relative_to(folder)]
        needed.update(str(folder / name) for name in matching(relative, SETTINGS))
    return sorted({graph, *needed})
