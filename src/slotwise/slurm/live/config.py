"""A running Slurm's settings, from `scontrol show config` and `show partition`."""

from typing import Final

from slotwise.model.cluster import Node, Partition
from slotwise.slurm.cluster import build_node, build_partition, select_type
from slotwise.slurm.listings import live_config, live_record
from slotwise.slurm.policy import VERSION, build_policy, read_list, scheduler_parameter, split_list
from slotwise.slurm.syntax import NO_TIME, gres_amounts, hosts, time_at
from slotwise.slurm.vocabulary import LISTS

_HEADING: Final = "Configuration data as of "


class LiveConfig:
    """The cluster's settings, with the policy, nodes and partitions that they make. Raises ValueError."""

    def __init__(self, text: str, mark: str, partitions: dict[str, str]) -> None:
        """`partitions` has each one's fields by its name."""
        self.settings = live_config(text)
        self.version = self[VERSION]
        heading = text.partition(_HEADING)[2].partition("\n")[0]
        self.mark = mark if heading.startswith(mark) else ""
        """What stands before each time. A wrapper around scontrol may have dropped it."""
        self.now = time_at(heading, 0, self.mark)
        """By the controller's clock, which is the one that its plans follow."""
        if self.now == NO_TIME:
            raise ValueError("the configuration is not whole")
        self.partition_fields = partitions
        self.partition_settings = {
            name: live_record("PartitionName", each) for name, each in partitions.items()
        }
        self._lists = {key: read_list(split_list(self.settings, key)) for key in LISTS}
        self._select = select_type(self.settings, self._lists["SelectTypeParameters"], has_memory=True)
        self.policy = build_policy(self.settings, self._lists, self.partition_settings)
        """It lacks the associations and QOS, which are asked for apart."""

    def __getitem__(self, key: str) -> str:
        value = self.settings.text(key)
        return "" if value == "none" else value

    def words(self, key: str) -> set[str]:
        return set(self[key].lower().replace(",", " ").split())

    def scheduler_parameter(self, name: str, default: int) -> int:
        """One that the policy does not have."""
        setting = self._lists["SchedulerParameters"].find(name)
        value = scheduler_parameter(name, setting) if setting else None
        return default if value is None else value

    def node(self, fields: str) -> Node:
        """It has its memory even where Slurm does not share that out, since no job may ask for more."""
        select = self._select._replace(counts_memory=True)
        return build_node(live_record("NodeName", fields), select, gres=gres_amounts)

    def partitions(self) -> tuple[Partition, ...]:
        return tuple(
            build_partition(name, frozenset(hosts(record.text("Nodes"))), record, self.settings, self._select)
            for name, record in self.partition_settings.items()
        )

    @property
    def is_first_come(self) -> bool:
        """Nothing but its age gives a job priority."""
        if self["PriorityType"] != "priority/multifactor":
            return True
        factors = ("Assoc", "FairShare", "JobSize", "Partition", "QOS", "TRES")
        is_weighted = any(self[f"PriorityWeight{each}"] not in ("", "0") for each in factors)
        return not (is_weighted or self["PrioritySiteFactorPlugin"])

    @property
    def enforces(self) -> tuple[str, ...]:
        """Those words of AccountingStorageEnforce for which the associations and QOS are needed."""
        words = self.words("AccountingStorageEnforce")
        return tuple(each for each in ("associations", "limits", "qos", "safe") if each in words)

    @property
    def preempts(self) -> bool:
        return self["PreemptType"] not in ("", "preempt/none")

    @property
    def start_delay(self) -> int:
        """One turn of the scheduler, and a little for the turn itself."""
        passes = self.policy.passes
        return (passes.bf_interval if passes.backfill else passes.sched_interval) + 3
