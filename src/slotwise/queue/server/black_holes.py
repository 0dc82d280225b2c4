"""Tells a host on which all tasks fail from tasks that fail everywhere.

After a streak of quick failures a host gets no more tasks, and those that failed there run again. If one
then succeeds elsewhere the host is a black hole. If one fails, or there is nowhere else, it is cleared.
"""

from collections.abc import Container
from typing import Final

STREAK: Final = 5
STREAK_AFTER_SUCCESS: Final = 50
QUICK: Final = 10.0
PATIENCE: Final = 60.0
"""Seconds for which a suspect waits if it is the only host."""
IMMUNITY: Final = 600.0

TaskId = tuple[int, int]


class BlackHoles:
    def __init__(self) -> None:
        self.suspects: Final[dict[str, float]] = {}
        """Since when."""
        self._streaks: Final[dict[str, list[TaskId]]] = {}
        self._trials: Final[dict[TaskId, str]] = {}
        self._proven: Final[set[str]] = set()
        self._immune_until: Final[dict[str, float]] = {}

    def note_success(self, host: str, task: TaskId) -> str | None:
        """The host that this shows to be a black hole, if any."""
        self._proven.add(host)
        self._streaks.pop(host, None)
        accused = host if host in self.suspects else self._trials.get(task)
        if accused is not None:
            self._close(accused)
        return accused if accused != host else None

    def note_failure(
        self, host: str, task: TaskId, seconds: float, now: float, is_pilot: bool
    ) -> list[TaskId]:
        """The tasks that are to run again, as the failure may be the host's."""
        if host in self.suspects:
            return self._try_elsewhere(host, [task])
        if task in self._trials:
            self._clear(self._trials[task], now)
            self._immune_until[host] = now + IMMUNITY
        if not is_pilot or seconds > QUICK or now < self._immune_until.get(host, 0):
            return []
        streak = self._streaks.setdefault(host, [])
        streak.append(task)
        if len(set(streak)) < (STREAK_AFTER_SUCCESS if host in self._proven else STREAK):
            return []
        self.suspects[host] = now
        return self._try_elsewhere(host, self._streaks.pop(host))

    def review(self, hosts: set[str], open_jobs: Container[int], now: float) -> None:
        """Where most hosts fail, the tasks are to blame."""
        suspects = hosts & self.suspects.keys()
        is_general = len(suspects) > max(1, len(hosts) / 2)
        for host, since in list(self.suspects.items()):
            has_trial = any(job in open_jobs for (job, _), each in self._trials.items() if each == host)
            if is_general or not has_trial or (hosts <= suspects and now >= since + PATIENCE):
                self._clear(host, now)
        if is_general:
            self._immune_until.update(dict.fromkeys(hosts, now + IMMUNITY))

    def _try_elsewhere(self, host: str, tasks: list[TaskId]) -> list[TaskId]:
        self._trials.update(dict.fromkeys(tasks, host))
        return tasks

    def _clear(self, host: str, now: float) -> None:
        self._close(host)
        self._immune_until[host] = now + IMMUNITY

    def _close(self, host: str) -> None:
        del self.suspects[host]
        self._proven.discard(host)
        for task in [task for task, each in self._trials.items() if each == host]:
            del self._trials[task]
