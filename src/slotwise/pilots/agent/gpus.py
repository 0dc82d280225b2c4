"""The GPUs that a site has granted a pilot, and the variables that show a task its share of them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Final, NamedTuple

from slotwise.queue.machine import detect

_CUDA, _ROCR, _HIP = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
_OPENCL: Final = "GPU_DEVICE_ORDINAL"
VARIABLES: Final = (_CUDA, _ROCR, _HIP, "ZE_AFFINITY_MASK", _OPENCL)
_AFTER_ROCR: Final = (_CUDA, _HIP, _OPENCL)
"""On AMD's cards, these number only the ones that ROCR_VISIBLE_DEVICES leaves."""
_AMD_DRIVER, _NVIDIA_DRIVER = Path("/dev/kfd"), Path("/dev/nvidiactl")


class Gpus(NamedTuple):
    lists: dict[str, tuple[str, ...]]
    """By variable, what it calls each card. The queue knows them by the first."""

    @property
    def ids(self) -> tuple[str, ...]:
        return next(iter(self.lists.values()), ())

    def variables(self, share: bytes) -> dict[bytes, bytes]:
        """For a task that was given these ids, with commas between them."""
        places = [self.ids.index(each) for each in share.decode().split(",") if each in self.ids]
        if not places:
            return {name.encode(): b"" for name in (_CUDA, *self.lists)}
        lists = {name: [ids[place] for place in places] for name, ids in self.lists.items()}
        if next(iter(lists)) == _ROCR:
            lists |= {name: list(map(str, range(len(places)))) for name in _AFTER_ROCR if name in lists}
        return {name.encode(): ",".join(ids).encode() for name, ids in lists.items()}


def granted_gpus(wanted: int, environment: Mapping[str, str]) -> Gpus:
    """Slurm sets every maker's variable unless it is told the maker."""
    lists = {name: ids for name in VARIABLES if (ids := _entries(environment.get(name, "")))}
    if _ROCR in lists and _AMD_DRIVER.exists() and not _NVIDIA_DRIVER.exists():
        lists = {_ROCR: lists[_ROCR]} | lists
    elif wanted and (_CUDA in lists or not lists):
        lists[_CUDA] = _nvidia(wanted, environment)
    count = min(wanted, len(next(iter(lists.values()), ())))
    return Gpus({name: ids[:count] for name, ids in lists.items() if len(ids) >= count})


def _nvidia(wanted: int, environment: Mapping[str, str]) -> tuple[str, ...]:
    """With no variable, the cards that can be seen are the pilot's only if the site names no others."""
    seen = detect(environment).gpus
    named = _entries(environment.get("SLURM_JOB_GPUS") or environment.get("_CONDOR_AssignedGPUs", ""))
    if _CUDA in environment or not named or len(seen) == wanted:
        return seen
    return detect({**environment, _CUDA: ",".join(each.removeprefix("CUDA") for each in named)}).gpus


def _entries(text: str) -> tuple[str, ...]:
    entries = (each.strip() for each in text.split(","))
    return tuple(dict.fromkeys(each for each in entries if each not in ("", "-1", "NoDevFiles")))
