"""MOVED to slotwise.formats.history"""

from slotwise.formats.history import SkipRule as SkipRule  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.history import RowFilter as RowFilter  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.sieve import RowFilter as Sieve  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.sieve import SkipRule as Rule  # noqa  # isort: skip  # fmt: skip  # MOVED
