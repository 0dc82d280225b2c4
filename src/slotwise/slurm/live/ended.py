"""The jobs that have ended lately, from sacct. A likely start learns run times and arrivals from them."""

from typing import Final

from slotwise.model.priority import NODES
from slotwise.model.resources import CPUS, FOREVER, GPUS, MEMORY
from slotwise.model.snapshot import MOST_ENDED, EndedJob
from slotwise.slurm.syntax import tres_amounts

_FIELDS: Final = "User,Account,QOS,Partition,Submit,ElapsedRaw,TimelimitRaw,AllocTRES"
_STATES: Final = "CD,F,TO,OOM,CA"
ENDED_QUERY: Final = (
    f"{{ SLURM_TIME_FORMAT=%s timeout 10 sacct -a -X -n -P --local --noconvert -s {_STATES}"
    f' ${{SLURM_CLUSTERS:+"--clusters=$SLURM_CLUSTERS"}} -S now-2days -E now -o {_FIELDS} 2>/dev/null'
    f" | tail -n {MOST_ENDED}; }}"
)
"""It never fails, and gives nothing where there is no accounting."""


def ended_jobs(text: str) -> list[EndedJob]:
    """A row that is not in the form that was asked for is passed over."""
    jobs, sizes = [], dict[str, tuple[int, ...]]()
    for line in text.splitlines():
        match line.split("|"):
            case [user, account, qos, partition, submit, run, minutes, tres] if (submit + run).isdecimal():
                if tres not in sizes:
                    amounts = tres_amounts(tres)
                    sizes[tres] = tuple(amounts.get(name, 0) for name in (CPUS, NODES, MEMORY, GPUS))
                limit = min(int(minutes) * 60, FOREVER) if minutes.isdecimal() else FOREVER
                if sizes[tres][0] and submit and run and limit:
                    times = (int(submit), max(1, int(run)), limit)
                    jobs.append(EndedJob(user, account, qos, partition, *times, *sizes[tres]))
    return jobs
