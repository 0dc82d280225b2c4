"""MOVED to slotwise.advice.why"""
from slotwise.advice.why import _ONLY_QUEUEING as _ONLY_QUEUEING  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.why import _SEE_LIMITS as _SEE_LIMITS  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.why import _MEANINGS as _MEANINGS  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.why import own_reasons as own_reasons  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.why import _dependency as _dependency  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.why import eligible_by as eligible_by  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.why import schedulers_reason as schedulers_reason  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.why import _update as _update  # noqa  # isort: skip  # fmt: skip  # MOVED
