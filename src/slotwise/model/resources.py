"""Resources are named whole quantities. Sizes are in MB and times in seconds."""

from typing import Final

from mypy_extensions import i64

CPUS: Final = "cpus"
MEMORY: Final = "memory"
DISK: Final = "disk"
SWAP: Final = "swap"
GPUS: Final = "gpus"

SIZES: Final = (MEMORY, DISK, SWAP)
"""A cluster that states none of a size is not short of it: the size is left out of scheduling."""

CLASS_SLOTS: Final = "class:"
"""Prefix of the resources that cap a class's tasks on a node, as Maui's `[batch:4]` does."""

PARTITION_CPUS: Final = "cpus of partition "
"""Prefix of the resources that stand for a partition's cap on the cpus of each node."""

SHARDS: Final = "shard"
GPU_PARTS: Final = "parts of gpus"
"""The resource that keeps a GPU from being held whole and in shards at once."""

LICENSE: Final = "license/"
"""Prefix of a licence's name in limits and billing. Licences belong to the cluster, and not to a node."""

FOREVER: Final = 1 << 61
"""A time that never comes, and the limit of a job that has none. Twice it still fits 64 bits."""

LATEST_TIME: Final = 1 << 53
"""The largest time or duration that input may state."""

LARGEST_AMOUNT: Final = 1 << 40
"""The largest amount of a resource that input may state."""


def is_real(resource: str) -> bool:
    """False for one that only stands for a cap."""
    return not resource.startswith((CLASS_SLOTS, PARTITION_CPUS, GPU_PARTS))


def round_up(amount: i64, step: i64) -> i64:
    """To a multiple of the step, unless that is 0. FOREVER stays as it is."""
    return (amount + step - 1) // step * step if step and amount < FOREVER else amount
