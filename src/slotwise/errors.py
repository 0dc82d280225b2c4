"""The errors that users are meant to see."""

from os import PathLike


class InputError(ValueError):
    """A file, setting or argument that cannot be used. The command line exits with 2.

    It is a ValueError, with `problem`, `path` and `line`.
    """

    def __init__(self, problem: str, path: str | PathLike[str] | None = None, line: int | None = None):
        self.problem, self.path, self.line = problem, path, line
        place = ":".join(str(part) for part in (path, line) if part is not None)
        super().__init__(f"{place}: {problem}" if place else problem)


class UnreachableError(RuntimeError):
    """A cluster did not answer, or not in full. The command line exits with 3."""


class OutputError(RuntimeError):
    """Some of what a task printed was dropped, or has been lost since. The command line exits with 1."""


class JobError(RuntimeError):
    """A function's job gave neither a result nor an exception of the function's own.

    It has the `job`, its `exit_code` and the attempt's `outcome`, and its text has the end of the job's
    stderr.
    """

    def __init__(self, job: str, problem: str, outcome: str, exit_code: int | None):
        self.job, self.outcome, self.exit_code = job, outcome, exit_code
        super().__init__(job, problem, outcome, exit_code)

    def __str__(self) -> str:
        return f"job {self.job} {self.args[1]}"
