"""The errors that a command reports as one message, with no traceback."""

from pydantic import ValidationError


class InputError(ValueError):
    """A fault in the user's files or settings. The message names `FILE:LINE` or the key, and the fix."""


class NonFiniteError(FloatingPointError):
    """Training met a NaN or an infinity, and stopped before keeping anything computed from it."""


def first_problem(error: ValidationError) -> tuple[str, str]:
    """The key and cause of a failed validation. The value is left out, since it may be session text."""
    problem = error.errors()[0]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])
    return key.removeprefix("."), problem["msg"].removeprefix("Value error, ")


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote in ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]
