"""Letting go of the memory that a handled exception keeps."""

import traceback
from typing import TypeVar

E = TypeVar("E", bound=BaseException)


def drop_frames(error: E) -> E:
    """The error without its traceback and causes.

    Those keep the variables of every frame that it passed, a request's body among them, and often in a cycle that
    only a rare full collection would free.
    """
    cause: BaseException | None = error
    while cause is not None:
        traceback.clear_frames(cause.__traceback__)
        earlier = cause.__cause__ or cause.__context__
        cause.__traceback__ = cause.__cause__ = cause.__context__ = None
        cause = earlier
    return error
