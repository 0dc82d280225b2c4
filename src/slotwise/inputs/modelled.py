"""MOVED to slotwise.inputs.reconcile"""
from slotwise.inputs.reconcile import split_columns as split_columns  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.inputs.reconcile import resource_of as resource_of  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.inputs.reconcile import is_filled as is_filled  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.inputs.reconcile import LAYOUT as LAYOUT  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.inputs.reconcile import PLACE as PLACE  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.inputs.reconcile import RESOURCE_COLUMNS as RESOURCE_COLUMNS  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.inputs.reconcile import ACCESS_LISTS as ACCESS_LISTS  # noqa  # isort: skip  # fmt: skip  # MOVED
