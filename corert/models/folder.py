"""A model in a local file or folder."""

from pathlib import Path

from corert.errors import ModelError
from corert.models.files import ModelFiles
from corert.models.layout import CARD, SUBFOLDERS, choose_graph, needed_files, settings_folder


def open_model(path: Path, reference: str) -> ModelFiles:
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
    if graph is None:
        from corert.models.export import export

        return export(folder, needed, reference)
    files = tuple(folder / name for name in needed if Path(name).name != CARD)
    return ModelFiles(reference, folder, folder / graph, files)


def _list(folder: Path) -> list[str]:
    patterns = ("*", *(f"{name}/*" for name in SUBFOLDERS))
    paths = (path for pattern in patterns for path in folder.glob(pattern))
    return [path.relative_to(folder).as_posix() for path in paths if path.is_file()]
