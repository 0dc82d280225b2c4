"""MOVED to slotwise.common.batch_system"""

from slotwise.common.batch_system import SCRIPT_HEAD as SCRIPT_HEAD  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.batch_system import Verdict as Verdict  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.batch_system import attempt as attempt  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.batch_system import emit as emit  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.batch_system import store as store  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.batch_system import SiteFiles as SiteFiles  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.batch_system import digest as digest  # noqa  # isort: skip  # fmt: skip  # MOVED
