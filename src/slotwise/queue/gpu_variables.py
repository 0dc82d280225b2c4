"""The variables by which CUDA and ROCm show a program some of the GPUs.

ROCm filters twice: the numbers in HIP's variable, or else in CUDA's, count only what ROCR's leaves.
"""

from collections.abc import Mapping, Sequence
from typing import Final

CUDA: Final = "CUDA_VISIBLE_DEVICES"
ROCR: Final = "ROCR_VISIBLE_DEVICES"
HIP: Final = "HIP_VISIBLE_DEVICES"
OPENCL: Final = "GPU_DEVICE_ORDINAL"
AFTER_ROCR: Final = (CUDA, HIP, OPENCL)


def visible_devices(environment: Mapping[str, str], is_amd: bool) -> str | None:
    """What the variables leave together, as one list among all the machine's GPUs. None is all."""
    if not is_amd:
        return environment.get(CUDA)
    first, second = environment.get(ROCR), environment.get(HIP, environment.get(CUDA))
    if first is None or second is None:
        return second if first is None else first
    left = {str(place): entry for place, entry in enumerate(first.split(","))}
    places = [entry.strip() for entry in second.split(",")]
    # Slurm may give every variable the same list, which then counts once.
    return ",".join(left[each] for each in places) if set(places) <= left.keys() else first if second else ""


def variables_for(devices: Sequence[str], is_amd: bool) -> dict[str, str]:
    """Those that show a program just these devices."""
    if not is_amd:
        return {CUDA: ",".join(devices)}
    return {ROCR: ",".join(devices)} | dict.fromkeys(AFTER_ROCR, ",".join(map(str, range(len(devices)))))
