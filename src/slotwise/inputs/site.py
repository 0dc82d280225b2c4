"""# MOVED: for pilots"""

from collections.abc import Callable
from importlib import import_module

from slotwise.formats.history import History
from slotwise.inputs import config
from slotwise.inputs.pipeline import prepare
from slotwise.model.cluster import Cluster


def as_overrides(_: None, settings: "config.Settings") -> dict[str, str]:
    return config.as_overrides(settings)


class Site:
    def __init__(self, _: None, procs: int | None, columns: "config.Columns | None") -> None:
        self._options = config.parse_options(procs=procs, columns=columns)

    def for_replay(self, source: "HistorySource") -> tuple[History, Cluster, tuple[str, ...]]:
        history_of: Callable[[HistorySource], HistorySource] = import_module("slotwise.sources").history_of
        inputs = prepare(history_of(source), self._options)
        return inputs.history, inputs.cluster, inputs.assumed


from slotwise.inputs.config import ClusterSource as ClusterSource  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.inputs.config import Columns as Columns  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.inputs.config import Settings as Settings  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.inputs.histories import HistorySource as HistorySource  # noqa  # isort: skip  # fmt: skip  # MOVED
