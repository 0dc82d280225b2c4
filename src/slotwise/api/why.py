"""`slotwise.why`"""

from typing import Any

from slotwise.api.sources import snapshot
from slotwise.views import why as view


def why(job: str | int, source: Any = None, **where: Any) -> view.Why:
    """Every reason why a job waits. `source` and the other keywords are those of `snapshot`."""
    return view.why(snapshot(source, **where), str(job))
