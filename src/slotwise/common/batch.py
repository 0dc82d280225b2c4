"""MOVED to slotwise.common.batch_system"""

from slotwise.common.batch_system import Ending as Ending  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.batch_system import JobState as JobState  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.batch_system import Refused as Refused  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.batch_system import Size as Size  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.batch_system import Submission as Submission  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.batch_system import BatchJob as BatchJob  # noqa  # isort: skip  # fmt: skip  # MOVED
