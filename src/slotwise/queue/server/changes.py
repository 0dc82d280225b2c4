"""Which jobs have changed lately, for clients that follow many and must not ask about each."""

import secrets
from collections import deque
from itertools import islice
from typing import Final

from slotwise.queue.requests import Changes, Cursor

_MOST_KEPT: Final = 20_000


class ChangeLog:
    """It is kept in memory alone. An earlier server's cursor, or a very old one, is answered as unknown."""

    def __init__(self) -> None:
        self._name: Final = secrets.token_hex(8)
        self._entries: Final[deque[tuple[int, int]]] = deque(maxlen=_MOST_KEPT)
        self._count = 0
        self._last: Final[dict[int, int]] = {}
        """By uid, the count at its last entry."""

    def note(self, uid: int, job: int) -> None:
        self._entries.append((uid, job))
        self._last[uid] = self._count = self._count + 1

    def has_news(self, uid: int, since: Cursor) -> bool:
        name, count = since
        return name != self._name or self._last.get(uid, 0) > count

    def since(self, uid: int, cursor: Cursor) -> Changes:
        (name, count), now = cursor, (self._name, self._count)
        if not self.has_news(uid, cursor):
            return Changes(now, [])
        if name != self._name or not 0 <= self._count - count <= len(self._entries):
            return Changes(now, None)
        recent = islice(reversed(self._entries), self._count - count)
        return Changes(now, sorted({job for owner, job in recent if owner == uid}))
