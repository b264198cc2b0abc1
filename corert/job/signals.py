"""Ctrl-C and SIGTERM, turned into a call that lets the run stop in good order."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from corert.errors import CorertError

STOP_SECONDS = 30
"""Between the SIGTERM and the SIGKILL that corert sends, or has Ray send, to a run."""
RAY_STOP_VARIABLE = "RAY_JOB_STOP_WAIT_TIME_S"
_RAY_STOP_SECONDS = "3"


def seconds_to_stop() -> float:
    """How long this process has after a SIGTERM, as far as it can know."""
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" not in os.environ:
        return STOP_SECONDS
    return float(os.environ.get(RAY_STOP_VARIABLE, _RAY_STOP_SECONDS))


def _as_error(number: int) -> BaseException:
    if number == signal.SIGINT:
        return KeyboardInterrupt()
    return CorertError("Stopped by SIGTERM. Run the same command again to resume.")


def raise_now(error: BaseException) -> None:
    raise error


@contextmanager
def on_stop_signals(handle: Callable[[BaseException], None]) -> Iterator[None]:
    """Only the main thread can have handlers. In any other this does nothing."""
    main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
    before = [signal.signal(one, lambda number, _: handle(_as_error(number))) for one in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
