"""MOVED to slotwise.queue.runner.tasks"""

from slotwise.queue.runner.tasks import TaskRunner as TaskRunner  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.runner.core import TaskRunner as Core  # noqa  # isort: skip  # fmt: skip  # MOVED
