"""MOVED to slotwise.advice.node_offers"""
from slotwise.advice.node_offers import Cause as Cause  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.node_offers import FreeStep as FreeStep  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.node_offers import NodeOffer as NodeOffer  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.node_offers import offers as offers  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.node_offers import _Nodes as _Nodes  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.node_offers import _free_step as _free_step  # noqa  # isort: skip  # fmt: skip  # MOVED
