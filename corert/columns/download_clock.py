"""When each thread last waited for a download.

A download ends by its own deadline, as a result or as its row's error. So a worker that waits for
one is not hung, however long that takes.
"""

import math
import threading
import time
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

_ended: WeakKeyDictionary[threading.Thread, float] = WeakKeyDictionary()
"""Infinite while the wait lasts."""


def wait_for_download(result: Callable[[], Any]) -> Any:
    thread = threading.current_thread()
    _ended[thread] = math.inf
    try:
        return result()
    finally:
        _ended[thread] = time.monotonic()


def seconds_since_download(thread: threading.Thread) -> float:
    """Any thread may ask. 0 while `thread` waits for one, and infinite if it never has."""
    return max(0.0, time.monotonic() - _ended.get(thread, -math.inf))
