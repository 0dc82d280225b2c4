"""MOVED to slotwise.formats.ldif_entries"""
from slotwise.formats.ldif_entries import LONGEST as LONGEST  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.ldif_entries import Entry as Entry  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.ldif_entries import read_entries as read_entries  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.ldif_entries import format_entries as format_entries  # noqa  # isort: skip  # fmt: skip  # MOVED
