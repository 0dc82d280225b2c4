"""Seeded random columns."""

from slotwise.inputs.example import RandomColumns

from slotwise.inputs.example import RandomColumns as RandomColumns  # noqa  # isort: skip  # fmt: skip  # MOVED
