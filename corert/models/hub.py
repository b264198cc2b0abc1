"""Models on the Hugging Face hub, kept in the hub client's own cache."""

import errno
import glob
import json
import os
import re
import sys
from contextlib import nullcontext
from dataclasses import replace
from datetime import date
from pathlib import Path
from urllib.parse import unquote

from corert import cache
from corert.errors import CorertError, RefusedError
from corert.models.files import ModelFiles, Purpose
from corert.models.folder import files_of, open_model
from corert.models.layout import (
    CARD,
    ORIGINAL_SETTINGS,
    choose_graph,
    external_files,
    is_bare_copy,
    matching,
    needed_files,
)
from corert.versions import code_version

_NAME = r"hf://(?P<repository>\w[\w.-]*/\w[\w.-]*)"
_GRAPH = r"/(?P<graph>[^@]+\.onnx)"
_REFERENCES = (
    _NAME + r"@(?P<revision>refs/(?:pr|convert|heads|tags)/[^/]+|[^/]+)" + _GRAPH,
    _NAME + rf"(?:{_GRAPH})?/?(?:@(?P<revision>.+?)/?)?",
)
_COMMIT = re.compile("[0-9a-f]{40}")
# Offline, transformers too does without these, where its cache lacks them.
_OLDER_TOKENS = ("special_tokens_map.json", "added_tokens.json")
_PLACES = (
    "HF_ENDPOINT",
    "HF_HOME",
    "HF_HUB_CACHE",
    "HUGGINGFACE_HUB_CACHE",
    "XDG_CACHE_HOME",
    "HOME",
)


def fetch_from_hub(reference: str, purpose: Purpose | None) -> ModelFiles:
    """The model's files, under its pinned reference.

    The answer is remembered, so that a warm start neither imports the hub client nor uses the
    network. A branch or tag is looked up again once a day.
    """
    match = next(filter(None, (re.fullmatch(form, reference) for form in _REFERENCES)), None)
    if match is None:
        raise RefusedError(
            f"{reference} is not a hub model. Write hf://owner/name, "
            "hf://owner/name@revision or hf://owner/name/path/model.onnx."
        )
    repository, graph = match["repository"], match["graph"]
    revision = match["revision"] and unquote(match["revision"])
    day = None if _COMMIT.fullmatch(revision or "") else date.today().isoformat()
    hub = [os.environ.get(name) for name in _PLACES]
    key = repr((code_version("models/hub.py", "models/layout.py"), reference, day, hub))

    def remember(target: Path) -> None:
        found = _download(_Snapshot(repository, revision), graph, purpose)
        (target / "snapshot.json").write_text(json.dumps(found))

    folder, names = json.loads((cache.entry("hub", key, remember) / "snapshot.json").read_bytes())
    if not all(Path(folder, name).exists() for name in names):
        folder, names = _download(_Snapshot(repository, Path(folder).name), graph, purpose)
    pinned = f"hf://{repository}{f'/{graph}' if graph else ''}@{Path(folder).name}"
    files = open_model(Path(folder, graph or ""), pinned, purpose)
    # The listing decides: the snapshot may lack the card, or hold one that another program fetched.
    card = next((Path(folder, name) for name in names if Path(name).name == CARD), None)
    return replace(files, card=card)


def fetch_settings(repository: str, online: bool) -> tuple[Path, list[str]]:
    """A folder with a model's sentence-transformers files or its card, and all of its names."""
    snapshot = _Snapshot(repository, None, online)
    wanted = (*ORIGINAL_SETTINGS, *[CARD] * is_bare_copy(snapshot.names))
    snapshot.fetch(matching(snapshot.names, wanted))
    return snapshot.folder, snapshot.names


class _ReadOnlyError(RefusedError):
    pass


class _Snapshot:
    """One commit of a repository. Its folder is named after the commit."""

    def __init__(self, repository: str, revision: str | None, online: bool = True) -> None:
        import huggingface_hub as hub

        self._repository, self._online = repository, online
        self.where = f"hf://{repository}" + (f"@{revision}" if revision else "")
        # This resolves the revision, and caches the repository's listing.
        try:
            self.folder = folder = self._download(revision, ["config.json"], bar=False)
        except _ReadOnlyError:
            self._online = False
            self.folder = folder = self._download(revision, ["config.json"], bar=False)
        try:
            tree = hub.get_cached_repo_tree(repository, revision=folder.name)
            self.names = [file.path for file in tree]
        except hub.errors.CachedRepoTreeNotFoundError:
            self.names = [
                path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()
            ]

    @property
    def is_frozen(self) -> bool:
        """Whether the user has ruled out downloads."""
        import huggingface_hub as hub

        folder = hub.constants.HF_HUB_CACHE
        return not self._online or hub.is_offline_mode() or not os.access(folder, os.W_OK)

    def fetch(self, names: list[str], large: bool = False) -> None:
        if absent := [name for name in names if not (self.folder / name).exists()]:
            if large:
                print(f"Downloading {self.where}.", file=sys.stderr, flush=True)
            self._download(self.folder.name, absent, bar=large and sys.stderr.isatty())
            if lacking := [name for name in absent if not (self.folder / name).exists()]:
                raise CorertError(
                    f"The local hub cache lacks {lacking[0]} of {self.where}, and it could not be "
                    "downloaded. Run once where the hub can be reached."
                )

    def _download(self, revision: str | None, names: list[str], bar: bool) -> Path:
        import huggingface_hub as hub
        from huggingface_hub.utils import disable_progress_bars

        try:
            with nullcontext() if bar else disable_progress_bars():
                folder = hub.snapshot_download(
                    self._repository,
                    revision=revision,
                    allow_patterns=list(map(glob.escape, names)),
                    local_files_only=not self._online,
                )
        except hub.errors.HFValidationError as error:
            raise RefusedError(f"{self.where} is not a valid hub name: {error}") from None
        except Exception as error:
            if getattr(error, "errno", None) in (errno.EROFS, errno.EACCES):
                raise _ReadOnlyError(
                    f"{self.where} needs files that the hub cache {hub.constants.HF_HUB_CACHE} "
                    "lacks, and it is read-only. Set HF_HOME to a folder that you can write."
                ) from None
            if not self._online:
                raise CorertError(f"{self.where} is not in the local hub cache.") from None
            raise _explain(self.where, error) from error
        return Path(folder)


def _download(
    snapshot: _Snapshot, graph: str | None, purpose: Purpose | None
) -> tuple[str, list[str]]:
    """The snapshot's folder, and the files needed from it."""
    names, folder = snapshot.names, snapshot.folder
    if graph is not None and graph not in names:
        graphs = ", ".join(name for name in names if name.endswith(".onnx")) or "none"
        raise RefusedError(f"{snapshot.where} has no file {graph}. Its ONNX files are: {graphs}.")
    graph = graph or choose_graph(names, snapshot.where)
    needed = needed_files(names, graph)
    weights = matching(needed, ("model*.safetensors",)) if graph is None else [graph]
    settings = [name for name in needed if name not in weights and "data" not in Path(name).suffix]
    try:
        snapshot.fetch(settings)
    except CorertError:
        # `original_of` refuses a model that needs its card. With no purpose, as for `compile`, a
        # graph needs no settings at all.
        spare = (CARD, *_OLDER_TOKENS) if snapshot.is_frozen else (CARD,)
        lacking = [name for name in settings if not (folder / name).exists()]
        if not graph or (purpose and any(Path(name).name not in spare for name in lacking)):
            raise
    if purpose:
        check = purpose.before_download if graph else purpose.before_export
        present = [name for name in settings if (folder / name).exists()]
        check(files_of(snapshot.where, folder, graph, present))
    snapshot.fetch([name for name in needed if name not in settings], large=True)
    if graph is not None:
        named = ((Path(graph).parent / name).as_posix() for name in external_files(folder / graph))
        data = [name for name in named if name in names and name not in needed]
        snapshot.fetch(data, large=True)
        needed += data
    return str(folder), needed


def _explain(where: str, error: Exception) -> CorertError:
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
