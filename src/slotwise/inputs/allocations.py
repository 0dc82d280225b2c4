"""MOVED to slotwise.inputs.reconcile"""
from slotwise.inputs.reconcile import as_allocated as as_allocated  # noqa  # isort: skip  # fmt: skip  # MOVED
