"""MOVED to slotwise.formats.slots"""

from slotwise.formats.slots import MOST_SLOTS as MOST_SLOTS  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.slots import Share as Share  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.slots import Auto as Auto  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.slots import Ask as Ask  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.slots import Claim as Claim  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.slots import AUTO as AUTO  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.slots import MINIMAL as MINIMAL  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.slots import WORDS as WORDS  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.slots import exactly as exactly  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.slots import rounded_down as rounded_down  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.slots import first_get_more as first_get_more  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.slots import Pool as Pool  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.slots import Shortfall as Shortfall  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.slots import carve as carve  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.slots import take_devices as take_devices  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.slots import amounts_of as amounts_of  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.slots import figure as figure  # noqa  # isort: skip  # fmt: skip  # MOVED
