"""The engine's errors. Each message is as text for the user as it is."""


class EngineError(Exception):
    """A fault in a file, a request or the machine; the message names the cause."""


class Cancelled(EngineError):
    """The caller asked for the work to stop."""


class GpuError(EngineError):
    """A CUDA call failed."""


class OutOfGpuMemory(GpuError):
    """The GPU refused an allocation."""


class ContextOverflow(EngineError):
    """The text needs more positions than the context has."""

    def __init__(self, needed: int, available: int) -> None:
        super().__init__(
            f"The text needs {needed:,} tokens, but the context holds {available:,}. "
            "Shorten it, or load the model with a longer context."
        )
        self.needed = needed
        self.available = available

    def __reduce__(self) -> tuple[type, tuple[int, int]]:
        return type(self), (self.needed, self.available)


class ContextTooLarge(EngineError):
    """The context that was asked for does not fit in memory."""


class TemplateError(EngineError):
    """The chat template cannot write this prompt."""


class TemplateRefusal(TemplateError):
    """The template works, but not for these messages."""


def check_range(name: str, value: object, minimum: float, maximum: float) -> None:
    """Raise an EngineError unless `value` is a number within the bounds, and a whole one if they are."""
    is_whole = isinstance(minimum, int)
    if not (isinstance(value, int) or (isinstance(value, float) and not is_whole)) or not minimum <= value <= maximum:
        kind = "a whole number" if is_whole else "a number"
        raise EngineError(f"{name} must be {kind} between {minimum:,} and {maximum:,}, not {value!r}.")
