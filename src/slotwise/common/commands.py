"""MOVED to slotwise.common.ssh"""

from slotwise.common.ssh import LOCAL_SHELL as LOCAL_SHELL  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.ssh import remote_shell as remote_shell  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.ssh import fresh_mark as fresh_mark  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.ssh import run_batch as run_batch  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.ssh import time_limit as time_limit  # noqa  # isort: skip  # fmt: skip  # MOVED
