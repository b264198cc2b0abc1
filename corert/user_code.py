"""One rule for all of the user's code: whatever it raises, SystemExit too, is its own failure."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from corert.errors import CorertError


class UserCodeError(ValueError):
    """Its text names what the user's code raised, which is also its cause."""


@contextmanager
def users_code() -> Iterator[None]:
    """Lets through only what stops a run: corert's own errors, a lack of memory, and Ctrl-C."""
    try:
        yield
    except (CorertError, MemoryError):
        raise
    except BaseException as error:
        # Signals reach the main thread alone. In any other, the code itself has raised this.
        is_main = threading.current_thread() is threading.main_thread()
        if isinstance(error, KeyboardInterrupt) and is_main:
            raise
        raise UserCodeError(described(error)) from error


def described(error: BaseException) -> str:
    """In text that Arrow can hold: a file's name, for one, may not be UTF-8."""
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    return text.encode(errors="backslashreplace").decode()
