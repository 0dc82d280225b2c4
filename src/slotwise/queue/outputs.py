"""Where each attempt's output is kept. A stream to which nothing was written has no file."""

from pathlib import Path
from typing import Final, Literal

Stream = Literal["out", "err"]
STREAMS: Final[tuple[Stream, Stream]] = ("out", "err")
DROPPED: Final = "some output was dropped"
"""In the note of an attempt whose output could not all be written."""
_TASKS_PER_FOLDER: Final = 1000


def job_folder(root: Path, job: int) -> Path:
    return root / str(job)


def output_path(root: Path, job: int, task: int, attempt: int, stream: Stream) -> Path:
    return root / output_name(job, task, attempt, stream)


def output_name(job: int, task: int, attempt: int, stream: Stream) -> str:
    """Within the root. For a short task, making a `Path` costs as much as writing the file."""
    return f"{job}/{task - task % _TASKS_PER_FOLDER}/{task}.{attempt}.{stream}"
