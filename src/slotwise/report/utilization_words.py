"""Words what a summary says of utilization beyond that of the cpus."""

from typing import TYPE_CHECKING

from slotwise.common import units

if TYPE_CHECKING:
    from slotwise.simulator.statistics import Summary


def utilization_remark(summary: "Summary", write: units.Formatter = units.percent) -> str:
    """What follows the figure, as in "of cpus (12.0% preempted), 40.1% of memory"."""
    lost = f" ({write(summary.lost_utilization)} preempted)" if summary.lost_utilization else ""
    others = {"memory": summary.memory_utilization, "GPUs": summary.gpu_utilization}
    shares = (f"{write(share)} of {name}" for name, share in others.items() if share is not None)
    return ", ".join([f"of cpus{lost}", *shares])
