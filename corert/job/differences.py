"""Says how a run's settings differ from those that wrote the output."""

import json
import re
from typing import Any

from corert.storage.records import Settings

_DIGEST = re.compile(r"[0-9a-f]{32}")
_LONGEST_VALUE = 80


def differences(stored: Settings, now: dict[str, Any], model: str) -> str:
    """`now` is the run's fingerprint, and `model` its model as the user named it."""
    before = stored.fingerprint
    if before.get("model") != now.get("model"):
        # Most other settings come from the model's files, so they change with it.
        if model == stored.model:
            return f"the model was changed: {model} no longer has the weights that wrote them"
        return f"the model was {stored.pinned_model}, and is {model}, which has other weights"
    names = [name for name in before | now if before.get(name) != now.get(name)]
    changes = [_change(name, before.get(name), now.get(name)) for name in names]
    return "; ".join(changes) or "the input's columns have changed"


def _change(name: str, before: Any, now: Any) -> str:
    was, is_now = _shown(before), _shown(now)
    if was != is_now:
        return f"{name} was {was}, and is {is_now}"
    is_code = name in ("preprocess", "postprocess", "custom_ops")
    return f"{name} was changed" + " (its code, or a value or function that it uses)" * is_code


def _shown(value: Any) -> str:
    """A digest tells a reader nothing, and neither does the start of a long list."""
    if value is None:
        return "not set"
    text = json.dumps(value, ensure_ascii=False)
    return "set" if _DIGEST.search(text) or len(text) > _LONGEST_VALUE else text
