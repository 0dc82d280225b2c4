"""What maui.cfg changes in the jobs themselves: their times, default QOS and node sets."""

from dataclasses import replace
from typing import TYPE_CHECKING, Final

from slotwise.formats.maui.config_priority import CREDENTIALS, credential_sections
from slotwise.formats.maui.config_text import Parameters, number, positive, seconds, words
from slotwise.model.classes import ANYONE
from slotwise.model.resources import LATEST_TIME

if TYPE_CHECKING:
    import polars as pl

    from slotwise.formats.history import History

_SELECTIONS: Final = {"ONEOF": "oneof", "ANYOF": "anyof", "FIRSTOF": "firstof"}
_ATTRIBUTES: Final = {"FEATURE": "feature", "MEMORY": "memory", "PROCSPEED": "speed"}


class JobSettings:
    def __init__(self, parameters: Parameters) -> None:
        self._scale = (parameters.get("SIMWCSCALINGPERCENT", positive) or 100) / 100
        self._accuracy = parameters.get("SIMWCACCURACY", positive)
        self._accuracy_change = (parameters.get("SIMWCACCURACYCHANGE", number) or 0) / 100
        self._node_set = _node_set(parameters)
        self._default_qos = {
            kind: {
                name: qos
                for name, section in credential_sections(parameters, prefix).items()
                if (qos := section.get("QDEF", str))
            }
            for prefix, kind in CREDENTIALS.items()
            if kind != "qos"
        }

    def apply(self, history: "History") -> "History":
        jobs = self._with_times(history.jobs)
        jobs = _with_default(jobs, "qos", self._qos_choices(jobs))
        return replace(
            history, jobs=_with_default(jobs, "node_set", [self._node_set] if self._node_set else [])
        )

    def _with_times(self, jobs: "pl.DataFrame") -> "pl.DataFrame":
        import polars as pl

        if self._scale == 1 and not (self._accuracy or self._accuracy_change):
            return jobs
        run, limit = pl.col("run") * self._scale, pl.col("limit" if "limit" in jobs else "run") * self._scale
        if self._accuracy:
            run = (limit * self._accuracy).fill_null(run)
        times = {"run": run, "limit": limit + (run - limit) * self._accuracy_change}
        return jobs.with_columns(
            time.round().clip(1, LATEST_TIME).cast(pl.Int64).alias(name) for name, time in times.items()
        )

    def _qos_choices(self, jobs: "pl.DataFrame") -> "list[pl.Expr | str]":
        """That of the job's user, group, account or class, and then those of DEFAULT."""
        import polars as pl

        own = [
            pl.col(kind).cast(pl.String).replace_strict(by_name, default=None, return_dtype=pl.String)
            for kind, by_name in self._default_qos.items()
            if by_name and kind in jobs
        ]
        return [*own, *(by_name[ANYONE] for by_name in self._default_qos.values() if ANYONE in by_name)]


def _with_default(jobs: "pl.DataFrame", column: str, choices: "list[pl.Expr | str]") -> "pl.DataFrame":
    import polars as pl

    if not choices:
        return jobs
    written = [pl.col(column).cast(pl.String)] if column in jobs else []
    defaults = [pl.lit(choice) if isinstance(choice, str) else choice for choice in choices]
    return jobs.with_columns(pl.coalesce(*written, *defaults).alias(column))


def _node_set(parameters: Parameters) -> str | None:
    """As a history spells it."""
    selection = parameters.choice("NODESETPOLICY", _SELECTIONS)
    attribute = parameters.choice("NODESETATTRIBUTE", _ATTRIBUTES)
    values = parameters.get("NODESETLIST", words)
    if parameters.get("NODESETDELAY", seconds) and selection and attribute:
        return f"{selection}:{attribute}" + (f":{','.join(values)}" if values else "")
    for name in ("NODESETPOLICY", "NODESETATTRIBUTE", "NODESETLIST", "NODESETDELAY"):
        parameters.ignore(
            name, "a node set binds only with a policy, an attribute and a NODESETDELAY above 0"
        )
    return None
