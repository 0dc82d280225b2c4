"""MOVED to slotwise.queue.runner.output"""

from slotwise.queue.runner.output import OutputWriter as OutputWriter  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.runner.sinks import OutputWriter as Outlet  # noqa  # isort: skip  # fmt: skip  # MOVED
