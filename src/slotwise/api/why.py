"""`slotwise.why`"""

from typing import Any

from slotwise.advice import why as view
from slotwise.sources import snapshot


def why(job: str | int, source: Any = None, **where: Any) -> view.Why:
    """Every reason why a job waits. `source` and the other keywords are those of `snapshot`."""
    return view.why(snapshot(source, **where), str(job))
