"""Models on the Hugging Face hub, kept in the hub client's own cache."""

import json
import os
import re
import sys
from contextlib import nullcontext
from datetime import date
from pathlib import Path

from corert import cache
from corert.errors import CorertError, RefusedError
from corert.models.layout import choose_graph, needed_files

_REFERENCE = re.compile(
    r"hf://(?P<repository>\w[\w.-]*/\w[\w.-]*)(?:/(?P<graph>[^@]+\.onnx))?/?(?:@(?P<revision>.+))?"
)
_COMMIT = re.compile("[0-9a-f]{40}")


def fetch_from_hub(reference: str) -> tuple[Path, str]:
    """The model's local path and its pinned reference.

    The answer is remembered, so that a warm start neither imports the hub client nor uses the
    network. A branch or tag is looked up again once a day.
    """
    match = _REFERENCE.fullmatch(reference)
    if match is None:
        raise RefusedError(
            f"{reference} is not a hub model. Write hf://owner/name, "
            "hf://owner/name@revision or hf://owner/name/path/model.onnx."
        )
    repository, graph, revision = match.groups()
    day = None if _COMMIT.fullmatch(revision or "") else date.today().isoformat()
    hub = [os.environ.get(name) for name in ("HF_ENDPOINT", "HF_HOME", "HF_HUB_CACHE")]
    key = repr((reference, day, hub))

    def remember(target: Path) -> None:
        (target / "snapshot.json").write_text(json.dumps(_download(repository, revision, graph)))

    folder, names = json.loads((cache.entry("hub", key, remember) / "snapshot.json").read_bytes())
    if not all(Path(folder, name).exists() for name in names):
        folder, names = _download(repository, Path(folder).name, graph)
    pinned = f"hf://{repository}{f'/{graph}' if graph else ''}@{Path(folder).name}"
    return Path(folder, graph or ""), pinned


def _download(repository: str, revision: str | None, graph: str | None) -> tuple[str, list[str]]:
    """The snapshot's folder, which is named after its commit, and the files needed from it."""
    import huggingface_hub as hub
    from huggingface_hub import errors
    from huggingface_hub.utils import disable_progress_bars

    def download(revision: str | None, names: list[str], bar: bool) -> Path:
        with nullcontext() if bar else disable_progress_bars():
            return Path(hub.snapshot_download(repository, revision=revision, allow_patterns=names))

    where = f"hf://{repository}" + (f"@{revision}" if revision else "")
    try:
        # This resolves the revision, and caches the repository's listing.
        folder = download(revision, ["config.json"], bar=False)
        try:
            tree = hub.get_cached_repo_tree(repository, revision=folder.name)
            names = [file.path for file in tree]
        except errors.CachedRepoTreeNotFoundError:
            names = [path.relative_to(folder).as_posix() for path in folder.rglob("*")]
        if graph is not None and graph not in names:
            graphs = ", ".join(name for name in names if name.endswith(".onnx")) or "none"
            raise RefusedError(f"{where} has no file {graph}. Its ONNX files are: {graphs}.")
        needed = needed_files(names, graph or choose_graph(names, where))
        if absent := [name for name in needed if not (folder / name).exists()]:
            print(f"Downloading {where}.", file=sys.stderr, flush=True)
            download(folder.name, absent, bar=sys.stderr.isatty())
    except errors.HFValidationError as error:
        raise RefusedError(f"{where} is not a valid hub name: {error}") from None
    except Exception as error:
        raise _explain(where, error) from error
    return str(folder), needed


def _explain(where: str, error: Exception) -> CorertError:
    if isinstance(error, CorertError):
        return error
    cause = error if hasattr(error, "response") else error.__cause__ or error
    status = getattr(getattr(cause, "response", None), "status_code", None)
    if status in (401, 403, 404):
        return RefusedError(
            f"The hub has no model {where} that you may read (HTTP {status}). "
            "Check the name and the revision. For a private or gated model, set HF_TOKEN."
        )
    reason = str(cause).strip().partition("\n")[0]
    return CorertError(
        f"{where} could not be downloaded, and is not in the local hub cache: {reason} "
        "Check the connection, or give --model a local folder."
    )
