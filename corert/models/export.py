"""Turns safetensors weights into a cached ONNX model. torch runs in a process of its own."""

import hashlib
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from corert import cache
from corert.errors import CorertError, ModelError
from corert.models.architecture import has_two_towers
from corert.models.files import ModelFiles, Purpose, read_settings
from corert.models.layout import IN_EXPORT_DIGEST, SETTINGS, matching
from corert.versions import code_version

_TIMEOUT_SECONDS = 3600
_DIGEST_FILE = "source.sha256"


def export(settings: ModelFiles, names: list[str], purpose: Purpose | None) -> ModelFiles:
    """The export of the named files of a folder. Its own folder holds the settings files too."""
    source, reference, tower = settings.folder, settings.reference, ""
    if has_two_towers(settings):
        tower = purpose.tower() if purpose else "pixel_values"
    stats = [(name, (source / name).stat()) for name in names]
    identity = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]
    key = repr((code_version("models/torch_export.py"), str(source.resolve()), identity, tower))

    def build(target: Path) -> None:
        if purpose:
            purpose.before_export(settings)
        for name in matching(names, SETTINGS):
            (target / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(source / name, target / name)
        _run_torch(source, target, reference, tower)
        (target / _DIGEST_FILE).write_text(_digest(source, matching(names, IN_EXPORT_DIGEST)))

    folder = cache.entry("exports", key, build)
    files = tuple(sorted(path for path in folder.rglob("[!.]*") if path.is_file()))
    digest = (folder / _DIGEST_FILE).read_text()
    return ModelFiles(reference, folder, folder / "model.onnx", files, digest)


def _digest(folder: Path, names: list[str]) -> str:
    digest = hashlib.sha256()
    for name in names:
        with (folder / name).open("rb") as file:
            digest.update(name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _run_torch(source: Path, target: Path, reference: str, tower: str) -> None:
    if not all(map(find_spec, ("torch", "transformers", "onnxscript"))):
        raise ModelError(
            f"{reference} has no ONNX file, so it must be exported once, which takes torch. "
            "Install corert with its export extra: pip install 'corert[export]'."
        )
    if "pretrained_cfg" in read_settings(source / "config.json") and not find_spec("timm"):
        raise ModelError(f"{reference} is a timm model, which needs: pip install --no-deps timm")
    print(f"Exporting {reference} to ONNX. This happens once.", file=sys.stderr, flush=True)
    script = Path(__file__).with_name("torch_export.py")
    try:
        # -P keeps the script's folder and the working directory off the import path.
        done = subprocess.run(
            [sys.executable, "-P", script, source, target, tower],
            env=os.environ | {"HF_HUB_OFFLINE": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise CorertError(f"Exporting {reference} did not finish within an hour.") from None
    if done.returncode < 0:
        raise CorertError(
            f"The export of {reference} was killed by signal {-done.returncode}. "
            "Check that the machine has memory for three times the model's size."
        )
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2]
        raise ModelError(
            f"{reference} could not be exported to ONNX: {reason} "
            "Export it yourself and give the .onnx file to --model."
        )
