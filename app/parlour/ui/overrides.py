"""Keeps exceptions from escaping the methods that Qt calls."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import cast


def qt_override[**Parameters, Result](method: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Decorate an override of a Qt virtual method, so that its exceptions go to `sys.excepthook`.

    While an exception from one override is pending, PySide 6.12 decrements the reference count of the next override
    that it looks up. That function is eventually freed while in use, which ends in a segmentation fault.
    """

    @wraps(method)
    def call(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        try:
            return method(*arguments, **keywords)
        except Exception as error:
            sys.excepthook(type(error), error, error.__traceback__)
            return cast(Result, None)

    return call
