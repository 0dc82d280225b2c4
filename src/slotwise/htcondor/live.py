"""A live pool as a source of snapshots. The bindings are imported only when one is taken.

## A live HTCondor pool

The collector is asked for its schedds and slots, and up to {htcondor.daemons.AT_ONCE} schedds at a time for
their jobs. A startd is a node with its slots' cpus, memory and GPUs, and a broken slot counts as taken. A
job's id is `12.0`, or `SCHEDD#12.0` if several schedds have a cluster 12. Its schedd is its class, and its VO
its group.

Slotwise does not match expressions. So advice is uncertain while any job is idle or any schedd is silent, and
on machines whose `START` is an expression. All of it is uncertain if a `State`, `SlotType`, `JobStatus` or
`JobUniverse` is one that HTCondor 25 does not have. Disk, other custom resources, user priorities, group
quotas and concurrency limits are not read.
"""

import os
import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from slotwise.common.system import no_garbage_collection
from slotwise.model.snapshot import Snapshot


def is_present() -> bool:
    if config := os.environ.get("CONDOR_CONFIG"):
        return config != os.devnull
    return shutil.which("condor_status") is not None or Path("/etc/condor/condor_config").exists()


def take_snapshot(
    address: str = "",
    *,
    timeout: int = 20,
    environment: Mapping[str, str] = {},
    queue_attribute: str = "",
    vo_attribute: str = "",
    may_group: bool = False,
) -> Snapshot:
    """Raises UnreachableError if the collector does not answer. A silent schedd is marked as such.

    The first three arguments are a Collector's. `vo_attribute` is tried before the usual ones.
    `may_group` lets schedds fold equal jobs into arrays, which is quicker but loses their ids.
    """
    from slotwise.htcondor import pool
    from slotwise.htcondor.daemons import Collector, job_ads

    vo_attributes = [*filter(None, [vo_attribute]), *pool.VO_ATTRIBUTES]
    names = [*pool.JOB_ATTRIBUTES, *vo_attributes, *filter(None, [queue_attribute])]
    collector = Collector(address, timeout, environment)
    with no_garbage_collection():
        collectors, schedds = collector.find_daemons()
        jobs_of = partial(job_ads, names=names, may_group=may_group)
        slots, queues = collector.slots_and_jobs(pool.SLOT_ATTRIBUTES, schedds, jobs_of)
        return pool.snapshot_of(collectors, slots, queues, queue_attribute, vo_attributes)
