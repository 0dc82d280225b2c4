"""A pilot that only tries each step of joining the hub once, and says how far it got."""

import os

from slotwise.pilots.agent.brief import PROBE_PREFIX, say
from slotwise.pilots.agent.line import Errand, Line, News
from slotwise.queue.runner.loop import Loop


class Probe:
    def __init__(self, errand: Errand) -> None:
        self._loop, self._helpers = Loop(), set[int]()
        self._steps = ["imports", "reached", "tls", "joined"]
        self._code: int | None = None
        self._line = Line(self._loop, self._helpers, errand, self._hear, lambda _: None, self._lose)

    def run(self) -> int:
        while self._code is None:
            self._loop.turn()
        self._line.close()
        os.waitpid(self._helpers.pop(), 0)
        return self._code

    def _hear(self, news: News) -> None:
        if news.failure:
            self._fail(news.failure)
        elif self._code is None:
            say(f"{PROBE_PREFIX} {self._steps.pop(0)}")
            self._code = None if self._steps else 0

    def _lose(self) -> None:
        self._fail("the process that runs Dask ended")

    def _fail(self, why: str) -> None:
        if self._code is None:
            say(f"{PROBE_PREFIX} failed {self._steps[0]}: {' '.join(why.split())}")
            self._code = 1
