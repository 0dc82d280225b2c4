"""MOVED to slotwise.advice.reasons"""
from slotwise.advice.reasons import Kind as Kind  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.reasons import _KINDS as _KINDS  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.reasons import Reason as Reason  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.reasons import refusals as refusals  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.reasons import obstacles as obstacles  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.reasons import endless as endless  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.reasons import moment as moment  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.reasons import _all_in_service as _all_in_service  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.reasons import _refused as _refused  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.reasons import _limits as _limits  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.reasons import _resources as _resources  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.reasons import _node_holds as _node_holds  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.reasons import _node_hold as _node_hold  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.reasons import _amount as _amount  # noqa  # isort: skip  # fmt: skip  # MOVED
