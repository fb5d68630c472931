"""The ways in which work ends early. Each reaches the user as one line, never as a traceback."""

from __future__ import annotations

import errno

PASSING_ERRNOS = {
    errno.EAGAIN, errno.EBUSY, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOMEM,
    errno.ENOSPC, errno.EROFS, errno.ETIMEDOUT,
}  # fmt: skip
LIBRARIES = {
    "yaml": "PyYAML; install it (Debian: python3-yaml)",
    "urllib3": "urllib3; install it (Debian: python3-urllib3)",
}


class Failure(Exception):
    """An expected failure, which another boot would only repeat. It never quotes a secret."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(f"{message}; {hint}" if hint else message)


class ConfigError(Failure):
    """A mistake in what the user wrote."""


class Transient(Failure):
    """A failure that may pass (network, full disk, held lock), so the next boot tries again."""


class ToolFailure(Failure):
    """A program failed, and its words do not say that the cause may pass."""


class WrongKindOfFile(Failure, OSError):
    """Whatever copes with a file that cannot be read or written copes with this too."""


class NoSuchAccount(Failure):
    """A user or group is missing."""


class Skip(Exception):
    """The work does not apply here; the message says why."""


class MustWait(Exception):
    """The work needs the network or runs the user's code, so it comes later in this boot."""


class ShuttingDown(BaseException):
    """The machine is going down. What is left runs on the next boot."""


def may_pass(error: Exception) -> bool:
    if isinstance(error, OSError):
        return error.errno in PASSING_ERRNOS
    return isinstance(error, Transient)


def describe(error: Exception) -> str:
    if isinstance(error, (Failure, Skip)):
        return str(error)
    if isinstance(error, OSError):
        reason = error.strerror or str(error)
        return f"{error.filename}: {reason}" if error.filename else reason
    if isinstance(error, ModuleNotFoundError):
        module = (error.name or "").partition(".")[0]
        return f"this Python has no {LIBRARIES.get(module, f'{module} module; install it')}"
    # The text of an unforeseen error could quote a secret, so name only its kind and place.
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    place = f" at {trace.tb_frame.f_code.co_filename}:{trace.tb_lineno}" if trace else ""
    return f"internal error ({type(error).__name__}{place}); please report it"
