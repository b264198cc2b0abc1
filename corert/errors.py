"""The errors that corert raises on purpose. Their text is the whole message that a user sees."""

from typing import Any


class CorertError(Exception):
    """The work failed, and trying again may help."""

    exit_status = 1
    retryable = True
    report: Any = None
    """What a job had done by then, if it had begun."""


class RefusedError(CorertError):
    """A setting, the model or the input is wrong, and trying again will not help."""

    exit_status = 2
    retryable = False


class NotYetError(RefusedError):
    """The run cannot start now, but may later: the output is busy, or the input has not come."""

    retryable = True


class ModelError(RefusedError):
    """The model is malformed, or holds something that corert cannot run."""


class InputError(RefusedError, ValueError):
    """The tensors given to a model do not fit it: a wrong name, shape or type, or a bad index."""
