"""Slurm's policy from the settings of the whole cluster, and back. slurm.conf and a snapshot both use it.

### Priority

Jobs go by `PriorityTier`, then by priority, and then by submission. The priority is the whole part of the sum
of each `PriorityWeight` times its factor:

- `Age` is the time since the job became eligible over `PriorityMaxAge`, up to 1.
- `Fairshare` under Fair Tree is the user's rank over the number of users, where ties share a rank. With
  `NO_FAIR_TREE` it is 2 to the power of -usage / share / `FairShareDampeningFactor`, where the usage is
  blended with the account's.
- `JobSize` is the mean of its parts of the cluster's nodes and cpus. With `SMALL_RELATIVE_TO_TIME` it is the
  larger part over its limit in minutes. `PriorityFavorSmall` takes either from 1.
- `Partition`, `QOS` and `Assoc` are `PriorityJobFactor` or `Priority` over the highest of its kind, and
  `TRES` is its part of its partition's total. The `NO_NORMAL_*` flags leave out these divisions.

Age and fair share change once in each `PriorityCalcPeriod`. A running job is charged its `TRESBillingWeights`
times its QOS's `UsageFactor`: with `MAX_TRES` their largest term, and without any its cpus. Usage fades with
`PriorityDecayHalfLife`, and is cleared as each `PriorityUsageResetPeriod` begins. An association starts with
what its jobs used before `--since` or an export's period, and otherwise with none.

### The two schedulers

The main scheduler runs after a job arrives or ends, at most once in `batch_sched_delay`, and looks at
`default_queue_depth` jobs. Each `sched_interval` it looks at all, up to `partition_job_depth` of each
partition. A job that does not fit closes its partition's nodes for the pass, unless it names its hosts or a
reservation.

Backfill runs after any change, at most once in `bf_interval`. It looks at `bf_max_job_test` jobs, within
`bf_max_job_user` and `bf_max_job_part` and 20 tasks of an array, and starts up to `bf_max_job_start`. A job
that does not fit gets a plan if it can start within `bf_window`, unless its QOS has `NoReserve`. A plan
closes whole nodes between multiples of `bf_resolution`, for one pass. A job under `bf_min_age_reserve` or
`bf_min_prio_reserve` closes nothing and gets no plan. A pass takes no time, so `bf_max_time`, `bf_continue`
and `max_rpc_cnt` have no effect.

### Preemption

A job may take the room of a lower `PriorityTier`, or of a QOS in its `Preempt` list. The lowest go first, and
among them the smallest, or with `youngest_first` the youngest. Under `REQUEUE` a job loses its work, and is
eligible again after `requeue_delay`. Under `SUSPEND` it keeps its memory and GRES. No job is cancelled or
requeued before its `PreemptExemptTime`, and it then runs on for its `GraceTime`.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, Final, get_args

from slotwise.common.quantities import MINUTE, parse_duration
from slotwise.formats.requests import parse_licenses
from slotwise.model.slurm import (
    PRIORITY_FLAGS,
    Association,
    Multifactor,
    PartitionPolicy,
    Passes,
    Preemption,
    PreemptMode,
    Qos,
    ResetPeriod,
    SlurmPolicy,
)
from slotwise.slurm.settings import (
    ConfRecord,
    Setting,
    boolean,
    ignore_unknown,
    integer,
    one_of,
    seconds,
    weights,
)
from slotwise.slurm.syntax import duration, format_duration, items
from slotwise.slurm.vocabulary import LISTS, PLUGINS


def _period(text: str) -> int:
    """Slurm keeps UNLIMITED as the largest number of seconds."""
    period = seconds(text)
    return (1 << 32) - MINUTE if period is None else period


def _reset_period(text: str) -> str:
    return one_of(*get_args(ResetPeriod), "now")(text).replace("now", "none")


WEIGHTS: Final = {
    "PriorityWeightAge": "age",
    "PriorityWeightAssoc": "association",
    "PriorityWeightFairshare": "fair_share",
    "PriorityWeightJobSize": "job_size",
    "PriorityWeightPartition": "partition",
    "PriorityWeightQOS": "qos",
}
FACTORS: Final[dict[str, tuple[str, Callable[[str], Any]]]] = {
    **{key: (name, integer) for key, name in WEIGHTS.items()},
    "PriorityWeightTRES": ("resources", weights),
    "PriorityMaxAge": ("max_age", _period),
    "PriorityFavorSmall": ("favor_small", boolean),
    "PriorityDecayHalfLife": ("half_life", _period),
    "PriorityUsageResetPeriod": ("reset_period", _reset_period),
    "PriorityCalcPeriod": ("calc_period", lambda text: max(_period(text), MINUTE)),
    "FairShareDampeningFactor": ("dampening", lambda text: max(integer(text), 1)),
}
"""Each key with its field of Multifactor, and the type of its value."""
SCHEDULER_PARAMETERS: Final = tuple(each.name for each in fields(Passes) if each.name != "backfill")
PREEMPT_KEYS: Final = ("PreemptType", "PreemptMode", "PreemptExemptTime")
KEYS: Final = (
    *(*FACTORS, *LISTS, *PREEMPT_KEYS),
    *("PriorityType", "SchedulerType", "SelectType", "ClusterName", "JobRequeue", "Licenses"),
)
"""Those of the whole cluster that are modelled."""
VERSION: Final = "SLURM_VERSION"

_LARGEST: Final = {
    "bf_interval": 10_800,
    "bf_window": 43_200,
    "bf_resolution": 3600,
    "bf_max_job_test": 1_000_000,
}
"""Slurm takes these only from 1 to so many."""
_OF_BACKFILL: Final = "backfill is off, by SchedulerType=sched/builtin or bf_interval=-1"
_BEFORE_23_11: Final = {
    VERSION: r"(1\d|2[0-2])\..*|23\.02.*",
    "SelectType": "(select/)?(cons_res|cray)",
    **dict.fromkeys(("AccountingStorageLoc", "AccountingStoreJobComment", "SallocDefaultCommand"), ".*"),
    **dict.fromkeys(("CacheGroups", "CheckpointType", "JobCheckpointDir", "MemLimitEnforce"), ".*"),
    **dict.fromkeys(("SchedulerAuth", "SchedulerPort", "SlurmctldPlugstack"), ".*"),
}
"""By key, the values that later versions refuse or print otherwise."""


def build_policy(
    config: ConfRecord,
    lists: Mapping[str, ConfRecord],
    partitions: Mapping[str, ConfRecord],
    associations: tuple[Association, ...] = (),
    qos: tuple[Qos, ...] = (),
) -> SlurmPolicy:
    """`lists` has what `read_list` gives for each key of LISTS."""
    credential_life = re.search(r"cred_expire=(\d{1,9})", config.text("AuthInfo"))
    requeue_delay = int(credential_life[1]) if credential_life else SlurmPolicy().requeue_delay - 1
    return SlurmPolicy(
        _multifactor(config, lists["PriorityFlags"]),
        _passes(config, lists["SchedulerParameters"]),
        {name: _partition_policy(record) for name, record in partitions.items()},
        associations,
        qos,
        enforces_limits(lists["AccountingStorageEnforce"]),
        least_loaded=lists["SelectTypeParameters"].get("CR_LLN", boolean, False),
        preemption=_preemption(config, lists),
        requeues=config.get("JobRequeue", boolean, True),
        requeue_delay=lists["SchedulerParameters"].get("requeue_delay", integer, requeue_delay) + 1,
        enforces=("safe",) if lists["AccountingStorageEnforce"].find_all(("safe", "all")) else (),
    )


def licenses_of(config: ConfRecord) -> dict[str, int]:
    return config.get("Licenses", lambda text: dict(parse_licenses(text.lower().replace(";", ","))), {})


def exact_seconds(text: str) -> int | None:
    """A time that Slurm does not round to minutes. None if it is unset."""
    if text.strip().lower() in ("-1", "none", "unlimited", "infinite"):
        return None
    exact = duration(text.strip())
    return parse_duration(text) if exact is None else exact


def preempt_mode(record: ConfRecord) -> PreemptMode | None:
    """That of the cluster, a partition or a QOS. None if it leaves it to the cluster.

    scontrol shows UNKNOWN for the mixtures that it has no words for.
    """
    known = one_of(*get_args(PreemptMode), "cluster", "gang", "within", "priority", "on", "unknown")
    words = record.get("PreemptMode", lambda text: [known(each) for each in items(text)], list[str]())
    if odd := {"within", "priority", "unknown"}.intersection(words):
        record.ignore("PreemptMode", f"{min(odd).upper()} is not modelled, though the rest of it is")
    modes: list[Any] = ["suspend" if each == "on" else each for each in words]
    return next((each for each in modes if each in get_args(PreemptMode)), None)


def _preemption(config: ConfRecord, lists: Mapping[str, ConfRecord]) -> Preemption:
    plugin = config.get("PreemptType", one_of(*PLUGINS["PreemptType"]), "preempt/none")
    by: Any = plugin.removeprefix("preempt/").removesuffix("_prio")
    youngest = lists["PreemptParameters"].find_all(["youngest_first"])
    youngest += lists["SchedulerParameters"].find_all(["preempt_youngest_first"])
    return Preemption(
        by,
        preempt_mode(config) or "off",
        config.get("PreemptExemptTime", exact_seconds, None) or 0,
        any([each.read(boolean) for each in youngest]),  # noqa: C419 - each must be marked as read
    )


def split_list(config: ConfRecord, key: str) -> list[Setting]:
    """The words of a list. A bare one gets the value `yes`."""
    if not (whole := config.find(key)):
        return []
    # Slurm seeks each word in the text, so a space parts them too.
    words = (word for item in items(re.sub(r"\s*=\s*", "=", whole.read(str))) for word in item.split())
    pairs = (word.partition("=") for word in words)
    parts = [whole.part(name, value if equals else "yes") for name, equals, value in pairs]
    ignore_unknown(parts, LISTS[key])
    return parts


def read_list(words: list[Setting]) -> ConfRecord:
    """Of two words with one name, Slurm finds the first. In --set, the later counts."""
    first = ConfRecord(reversed(words))
    return ConfRecord(each if each.is_override else first.settings[each.key.lower()] for each in words)


def old_version_sign(config: ConfRecord) -> str:
    """A setting that only a Slurm before 23.11 takes, whose defaults differ. Empty if there is none."""
    for key, old in _BEFORE_23_11.items():
        if (found := config.find(key)) and re.fullmatch(old, found.value, re.IGNORECASE):
            return f"version {found.value}" if key == VERSION else f"{found.key}={found.value}"
    return ""


def enforces_limits(words: ConfRecord) -> bool:
    """From those of AccountingStorageEnforce."""
    for each in words:
        each.is_used = True
    return any(word in words for word in ("limits", "safe", "all", "2"))


def _partition_policy(record: ConfRecord) -> PartitionPolicy:
    return PartitionPolicy(
        job_factor=record.get("PriorityJobFactor", integer, 1),
        billing=record.get("TRESBillingWeights", weights, {}),
        qos=record.get("QOS", str.lower, ""),
        least_loaded=record.get("LLN", boolean, False),
        preempt_mode=preempt_mode(record),
        grace_time=record.get("GraceTime", integer, 0),
        exclusive_user=record.get("ExclusiveUser", boolean, False)
        or record.text("Exclusive").upper() == "USER",
    )


def _multifactor(config: ConfRecord, flags: ConfRecord) -> Multifactor:
    sign = "" if "PriorityType" in config else old_version_sign(config)
    kind = config.get("PriorityType", one_of(*PLUGINS["PriorityType"]), "")
    usual = Multifactor()
    stated = {name: config.get(key, parse, getattr(usual, name)) for key, (name, parse) in FACTORS.items()}
    heeded = {flag for flag in PRIORITY_FLAGS if flags.get(flag, boolean, False)}
    heeded |= {"NO_FAIR_TREE"} if "DEPTH_OBLIVIOUS" in flags else set()
    if kind != "priority/basic" and not sign:
        return Multifactor(**stated, flags=tuple(sorted(heeded)))
    reason = "PriorityType is priority/basic, which goes by age alone"
    if sign:
        reason = f"{sign} is of a Slurm before 23.11, which goes by age alone unless PriorityType is set"
    for each in (*config.find_all(FACTORS), *flags):
        each.ignore(reason, matters=bool(sign) or each.is_override)
    return usual


def _passes(config: ConfRecord, parameters: ConfRecord) -> Passes:
    backfill = config.get("SchedulerType", one_of(*PLUGINS["SchedulerType"]), "") != "sched/builtin"
    if parameters.get("bf_interval", str, "") == "-1":
        backfill, parameters = False, parameters.without("bf_interval")
    stated = {}
    for each in parameters:
        name = each.key.lower().replace("max_job_bf", "bf_max_job_test")  # its old name
        if name.startswith("bf_") and not backfill:
            each.ignore(_OF_BACKFILL, matters=each.is_override)
        elif name in SCHEDULER_PARAMETERS and (number := scheduler_parameter(name, each)) is not None:
            stated[name] = number
    return Passes(backfill, **stated)


def scheduler_parameter(name: str, setting: Setting) -> int | None:
    """Its value as Passes has it. None where Slurm would use its default."""
    unit = MINUTE if name == "bf_window" else 1
    text = setting.read(str)
    if text == "-1" and name == "sched_interval":
        return 0
    if not setting.is_override and (digits := re.match(r"[-+]?[0-9]{1,12}", text)):
        # Slurm reads a file's number as far as its digits go.
        if (number := int(digits[0]) * unit) < 0:
            setting.ignore("Slurm takes no number below 0, and uses its default instead")
            return None
        if digits[0] != text:
            setting.ignore(f"Slurm reads only its digits, so it is taken as {digits[0]}")
    elif setting.is_live:
        return None
    elif name in ("bf_window", "bf_interval", "bf_resolution", "sched_interval") and text[-1:].isalpha():
        number = setting.read(parse_duration)
    else:
        number = setting.read(integer) * unit
    if name in _LARGEST and not unit <= number <= _LARGEST[name] * unit:
        problem = f"Slurm takes it only from 1 to {_LARGEST[name]:,}"
        if setting.is_override:
            raise setting.error(problem)
        setting.ignore(f"{problem}, and uses its default instead")
        return None
    return max(number, 1) if name == "sched_interval" else number


def settings_of(slurm: SlurmPolicy) -> dict[str, str]:
    """The present values, under keys that `--set` takes."""
    priority, passes = slurm.priority, slurm.passes
    return {
        **{key: str(getattr(priority, name)) for key, name in WEIGHTS.items()},
        "PriorityMaxAge": format_duration(priority.max_age),
        "PriorityDecayHalfLife": format_duration(priority.half_life),
        "PriorityFavorSmall": "YES" if priority.favor_small else "NO",
        "PriorityFlags": ",".join(priority.flags),
        "SchedulerType": "sched/backfill" if passes.backfill else "sched/builtin",
        **{name: str(getattr(passes, name)) for name in SCHEDULER_PARAMETERS},
        "sched_interval": str(passes.sched_interval or -1),
        "bf_window": str(passes.bf_window // MINUTE),
    }


def numbers_of(slurm: SlurmPolicy) -> dict[str, int]:
    """Those of the present values that are whole numbers, under keys in lower case."""
    return {key.lower(): int(value) for key, value in settings_of(slurm).items() if value.isdecimal()}
