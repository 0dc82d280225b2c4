"""What the makers' tools say of this machine's GPUs: which there are, and what is on them.

A machine with both makers' cards counts as NVIDIA's, since the other is most often part of its processor.
"""

import os
from collections.abc import Mapping, Sequence

from slotwise.queue.gpu_tools import amd, nvidia
from slotwise.queue.gpu_tools.cards import Card, CardUse, Tools

PATIENCE = 20.0
"""Seconds for a tool, which may first have to wake every GPU."""


def list_cards(environment: Mapping[str, str], notices: list[str]) -> list[Card]:
    """In the order in which the maker's variable numbers them."""
    tools = Tools(environment, PATIENCE, notices)
    return nvidia.list_cards(tools) or amd.list_cards(tools)


def read_use(cards: Sequence[Card], patience: float = PATIENCE) -> list[CardUse]:
    """Empty if the tool does not tell."""
    read = amd.read_use if any(card.is_amd for card in cards) else nvidia.read_use
    return read(Tools(os.environ, patience, []))
