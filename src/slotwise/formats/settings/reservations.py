"""MOVED to slotwise.formats.settings.policy"""

from slotwise.formats.settings.policy import ReservationTable as ReservationTable  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.settings.policy import make_reservation as make_reservation  # noqa  # isort: skip  # fmt: skip  # MOVED
