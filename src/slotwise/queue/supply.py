"""MOVED to slotwise.queue.requests"""

from slotwise.queue.requests import TaskDemand as TaskDemand  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.requests import JoinedPilot as JoinedPilot  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.requests import DemandReport as DemandReport  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.messages import FILES_KEPT as FILES_KEPT  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.supply import TaskDemand as Need  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.supply import JoinedPilot as Member  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.supply import DemandReport as Supply  # noqa  # isort: skip  # fmt: skip  # MOVED
