"""MOVED to slotwise.queue.runner.tasks"""

from slotwise.queue.runner.tasks import RunnerProtocol as RunnerProtocol  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.runner.link import RunnerProtocol as Link  # noqa  # isort: skip  # fmt: skip  # MOVED
