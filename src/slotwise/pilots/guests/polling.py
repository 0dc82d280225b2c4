"""Keeps a factory, which asks every second, from passing each question on to somebody's server."""

import time
from collections.abc import Callable
from typing import Generic, TypeVar

from slotwise.errors import UnreachableError

T = TypeVar("T")


class Polled(Generic[T]):
    """An answer or a failure stands for `seconds`, or for as long as it took if that is longer."""

    def __init__(self, ask: Callable[[], T], seconds: float) -> None:
        self._ask, self._seconds = ask, seconds
        self._answer: T | UnreachableError
        self._due = float("-inf")

    def __call__(self) -> T:
        if (start := time.monotonic()) >= self._due:
            try:
                self._answer = self._ask()
            except UnreachableError as error:
                self._answer = error
            end = time.monotonic()
            self._due = end + max(self._seconds, end - start)
        if isinstance(self._answer, UnreachableError):
            raise self._answer.with_traceback(None)
        return self._answer
