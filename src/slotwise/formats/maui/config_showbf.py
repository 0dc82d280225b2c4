"""MOVED to slotwise.formats.maui.config"""
from slotwise.formats.maui.config import is_node_centric as is_node_centric  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.maui.config import qos_access as qos_access  # noqa  # isort: skip  # fmt: skip  # MOVED
