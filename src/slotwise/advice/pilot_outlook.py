"""MOVED to slotwise.advice.pilots"""
from slotwise.advice.pilots import _STATUS as _STATUS  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.pilots import lasting as lasting  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.pilots import with_ends_reserved as with_ends_reserved  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.pilots import pilot_reasons as pilot_reasons  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.pilots import _beyond_limits as _beyond_limits  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.pilots import pilot_notices as pilot_notices  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.pilots import _offer as _offer  # noqa  # isort: skip  # fmt: skip  # MOVED
