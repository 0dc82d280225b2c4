"""MOVED to slotwise.pilots.status"""
from slotwise.pilots.status import FactoryReport as Word  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.pilots.status import write_report as leave_word  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.pilots.status import as_last_seen as as_last_seen  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.pilots.status import Demand as Demand  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.pilots.status import PilotsStatus as PilotsStatus  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.pilots.status import PilotStatus as PilotStatus  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.pilots.status import SiteStatus as SiteStatus  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.pilots.status import Usage as Usage  # noqa  # isort: skip  # fmt: skip  # MOVED
