"""MOVED to slotwise.inputs.config"""
from slotwise.inputs.config import ClusterSource as ClusterSource  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.inputs.config import Columns as Columns  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.inputs.config import Settings as Settings  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.inputs.histories import HistorySource as HistorySource  # noqa  # isort: skip  # fmt: skip  # MOVED
