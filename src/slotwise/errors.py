"""The errors that users are meant to see."""

from os import PathLike


class InputError(ValueError):
    """A file, setting or argument that cannot be used. The command line exits with 2."""

    def __init__(self, problem: str, path: str | PathLike[str] | None = None, line: int | None = None):
        self.problem, self.path, self.line = problem, path, line
        place = ":".join(str(part) for part in (path, line) if part is not None)
        super().__init__(f"{place}: {problem}" if place else problem)


class UnreachableError(RuntimeError):
    """A cluster did not answer, or not in full. The command line exits with 3."""


class OutputError(RuntimeError):
    """Some of what a task printed was dropped, or has been lost since. The command line exits with 1."""
