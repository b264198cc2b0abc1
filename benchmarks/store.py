"""The folder, outside the checkout, that holds generated models and inputs."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def root() -> Path:
    return Path(os.environ.get("CORERT_BENCHMARK_CACHE") or user_cache() / "corert-benchmarks")


def stored(name: str, build: Callable[[Path], object]) -> Path:
    """Return the folder `name`, which `build` fills the first time that it is asked for."""
    folder = root() / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            partial = Path(f"{folder}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            build(partial)
            partial.rename(folder)
    return folder
