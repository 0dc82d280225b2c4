"""Changes one thing at a time, and keeps each change that clearly helps.

Replays are chaotic, so the best of a great many policies is mostly the luckiest. A short walk from a
sound start, which ignores small gains, holds up better on jobs that it has not seen.
"""

from collections.abc import Callable
from typing import Final, NamedTuple

from slotwise.simulator.tuning.scores import Judge, Marks

LEAST_GAIN: Final = 0.02

Choice = dict[str, str]
"""Settings as they are typed after --set."""
Step = list[Choice]
"""Changes of which at most one is kept."""


class Space(NamedTuple):
    start: Choice
    steps: list[Step]
    present: Choice
    """Values that the baseline is known to have, and that need not be said again."""

    def changed(self, choice: Choice, change: Choice) -> Choice:
        return {key: value for key, value in (choice | change).items() if self.present.get(key) != value}


class Tried(NamedTuple):
    settings: Choice
    marks: Marks
    score: float


class Search:
    def __init__(self, judge: Judge, measure: Callable[[list[Choice]], list[Marks]]) -> None:
        self._judge, self._measure = judge, measure
        self._tried = {_key({}): Tried({}, judge.baseline, 0.0)}
        self._best = self._tried[_key({})]

    def walk(self, space: Space, progress: Callable[[int, int], None]) -> None:
        [self._best] = self._try([space.changed({}, space.start)])
        for done, step in enumerate(space.steps, 1):
            tried = self._try([space.changed(self._best.settings, change) for change in step])
            better = (each for each in tried if self._judge.gain(each.marks, self._best.marks) > LEAST_GAIN)
            self._best = min(better, key=lambda each: each.score, default=self._best)
            progress(done, len(space.steps))

    def ranked(self) -> list[Tried]:
        """All but the baseline, the best first."""
        return sorted((each for each in self._tried.values() if each.settings), key=lambda each: each.score)

    def finalists(self, most: int) -> list[Choice]:
        """Where the walk ended, and its nearest rivals, as far as they beat the baseline."""
        ordered = [self._best, *(each for each in self.ranked() if each is not self._best)]
        good = (each for each in ordered if each.score < -LEAST_GAIN)
        longest = self._judge.baseline.longest
        return [each.settings for each in good if self._judge.allows(each.marks.longest / longest)][:most]

    def _try(self, choices: list[Choice]) -> list[Tried]:
        new = {_key(each): each for each in choices if _key(each) not in self._tried}
        for (key, choice), marks in zip(new.items(), self._measure([*new.values()]), strict=True):
            self._tried[key] = Tried(choice, marks, self._judge.score(marks))
        return [self._tried[_key(each)] for each in choices]


def _key(choice: Choice) -> frozenset[tuple[str, str]]:
    return frozenset(choice.items())
