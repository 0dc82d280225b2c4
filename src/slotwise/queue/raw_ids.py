"""Raw ids: the job id of its own that Slurm gives each task of an array, for folders, seeds and `scancel`.

An array takes one for each of its tasks from RAW_IDS, all in a row, when it is submitted. An array that an
earlier release stored has none of these, and keeps the *long ids* that are computed from its job and task.
"""

from typing import Final

RAW_IDS: Final = range(100_007_653, 1_000_000_000)
"""Above the id of any job, below the long ids, and within 31 bits.

Scripts take `id % 20000` for a port, so the last digits of the first are far from those of the first jobs.
"""
_STRIDE: Final = 10_007_653


def long_id(job: int, task: int) -> int:
    return RAW_IDS.stop + job * _STRIDE + task % _STRIDE


def task_of_long_id(number: int) -> tuple[int, int]:
    """Its job and task."""
    return divmod(number - RAW_IDS.stop, _STRIDE)
