"""Which endings of a pilot are the fault of its site or node."""

from typing import Final, get_args

from slotwise.common.batch_system import Ending
from slotwise.pilots.ledger import Record

ENDINGS: Final = frozenset(get_args(Ending))
"""On the site's own word."""
FINAL_ENDINGS: Final = ENDINGS - {"node lost"}
"""After these, none of the pilot's processes is left."""
VANISHED: Final = "vanished"
YOUTH: Final = 60.0
"""Seconds. A pilot that fails sooner has died young."""
INFANCY: Final = 10.0
"""Where pilots do not join, one that has run for so long is taken to work."""


def fault_in(record: Record, ran: float, pilots_join: bool, idle_timeout: float) -> str:
    """Of a pilot that has just ended. It is empty if all was well."""
    ending = record.ending
    if ending in ("preempted", "node lost") or (record.dismissal and ending != "failed"):
        return ""
    if ending == VANISHED:
        return "" if record.worked else "vanished from the site's queue"
    if record.started is None:
        return f"was {'cancelled' if ending == 'cancelled' else 'ended'} by the site before it started"
    if pilots_join and not record.worked:
        return "" if record.cancelled and not record.only_if_queued else f"ended ({ending}) before it joined"
    if ending == "failed" and ran < YOUTH and not record.cancelled:
        return f"failed after {ran:.0f} s"
    if not pilots_join and ending != "timeout" and ran < min(INFANCY, idle_timeout) and not record.cancelled:
        return f"ended ({ending}) after only {ran:.0f} s"
    return ""
