"""A model in a local file or folder."""

from pathlib import Path

from corert.errors import ModelError
from corert.models.files import ModelFiles, Purpose
from corert.models.layout import CARD, SUBFOLDERS, choose_graph, needed_files, settings_folder


def open_model(path: Path, reference: str, purpose: Purpose | None) -> ModelFiles:
    try:
        if path.is_dir():
            folder, names = path, _list(path)
            graph = choose_graph(names, reference)
        else:
            folder = Path(settings_folder(path.as_posix()))
            names, graph = _list(folder), path.relative_to(folder).as_posix()
    except OSError as error:
        raise ModelError(f"The model {reference} cannot be read: {error}.") from None
    needed = needed_files(names, graph)
    files = files_of(reference, folder, graph, needed)
    if graph is None:
        from corert.models.export import export

        return export(files, needed, purpose)
    return files


def files_of(reference: str, folder: Path, graph: str | None, needed: list[str]) -> ModelFiles:
    paths = [folder / name for name in needed]
    card = next((path for path in paths if path.name == CARD), None)
    files = tuple(path for path in paths if path.name != CARD)
    return ModelFiles(reference, folder, folder / (graph or "model.onnx"), files, card=card)


def _list(folder: Path) -> list[str]:
    patterns = ("*", *(f"{name}/*" for name in SUBFOLDERS))
    paths = (path for pattern in patterns for path in folder.glob(pattern))
    return [path.relative_to(folder).as_posix() for path in paths if path.is_file()]
