"""Batch inference on CPUs: a model and a dataset go in, Parquet comes out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from corert.errors import CorertError, InputError, ModelError, RefusedError

if TYPE_CHECKING:
    from corert.columns.scorer import Scorer
    from corert.engine import compile
    from corert.job.api import score
    from corert.runtime.custom import register_op

__version__ = "0.1.0"
__all__ = [
    "CorertError",
    "InputError",
    "ModelError",
    "RefusedError",
    "Scorer",
    "compile",
    "register_op",
    "score",
]

# Each entry point loads on first use, so that nobody waits for a library that they do not need.
_HOMES = {
    "Scorer": "corert.columns.scorer",
    "compile": "corert.engine",
    "register_op": "corert.runtime.custom",
    "score": "corert.job.api",
}


def __getattr__(name: str) -> Any:
    if name == "backend":
        return import_module("corert.backend")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'corert' has no attribute {name!r}")
