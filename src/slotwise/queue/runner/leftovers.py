"""MOVED to slotwise.queue.runner.processes"""

from slotwise.queue.runner.processes import boot_id as boot_id  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.runner.processes import kill_orphans as kill_orphans  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.runner.leftovers import kill_orphans as end_leftovers  # noqa  # isort: skip  # fmt: skip  # MOVED
