"""Between a policy and the settings that slurm.conf would have for it."""

from collections.abc import Mapping
from dataclasses import replace

from slotwise.common.quantities import MINUTE
from slotwise.model.slurm import SlurmPolicy
from slotwise.slurm.conf import policy, values
from slotwise.slurm.conf.config import SlurmConf
from slotwise.slurm.conf.overrides import Overrides
from slotwise.slurm.conf.records import Record


def settings_of(slurm: SlurmPolicy) -> dict[str, str]:
    """The present values, under keys that `--set` takes."""
    priority, passes = slurm.priority, slurm.passes
    return {
        **{key: str(getattr(priority, name)) for key, name in policy.WEIGHTS.items()},
        "PriorityMaxAge": values.clock(priority.max_age),
        "PriorityDecayHalfLife": values.clock(priority.half_life),
        "PriorityFavorSmall": "YES" if priority.favor_small else "NO",
        "PriorityFlags": ",".join(priority.flags),
        "SchedulerType": "sched/backfill" if passes.backfill else "sched/builtin",
        **{name: str(getattr(passes, name)) for name in policy.SCHEDULER_PARAMETERS},
        "sched_interval": str(passes.sched_interval or -1),
        "bf_window": str(passes.bf_window // MINUTE),
    }


def numbers_of(slurm: SlurmPolicy) -> dict[str, int]:
    """Those of the present values that are whole numbers, under keys in lower case."""
    return {key.lower(): int(value) for key, value in settings_of(slurm).items() if value.isdecimal()}


def with_settings(slurm: SlurmPolicy, settings: Mapping[str, str]) -> SlurmPolicy:
    """The policy with other values for keys of `settings_of`, without reading any file again."""
    typed = Overrides(settings)
    config = Record(typed.config)
    whole = config.settings.get("priorityflags")
    flags = Record(policy.split_list(whole.value, whole) if whole else ())
    base = replace(slurm.priority, flags=()) if whole else slurm.priority
    return replace(
        slurm,
        priority=policy.multifactor(config, flags, base),
        passes=policy.passes(config, Record(typed.scheduler), slurm.passes),
    )


def conf_lines(settings: Mapping[str, str], conf: SlurmConf | None = None) -> list[str]:
    """Lines to paste over their namesakes. Lists keep what the site has in them and Slotwise passes over."""
    typed = Overrides(settings)
    lines = {each.key: each.value for each in typed.config}
    if "PriorityType" not in lines and lines.keys() & {*policy.FACTORS, "PriorityFlags"}:
        lines = {"PriorityType": "priority/multifactor"} | lines
    if conf and "PriorityFlags" in lines:
        kept = [each.key for each in conf.lists["PriorityFlags"] if not each.is_used]
        lines["PriorityFlags"] = ",".join([*values.items(lines["PriorityFlags"]), *kept])
    if typed.scheduler:
        parameters = (conf.lists["SchedulerParameters"] if conf else Record()) | typed.scheduler
        words = (each.key if each.value == "yes" else f"{each.key}={each.value}" for each in parameters)
        lines["SchedulerParameters"] = ",".join(words)
    return [f"{key}={value}" if value else f"#{key}=" for key, value in lines.items()]
