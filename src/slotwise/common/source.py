"""MOVED to slotwise.common.files"""

from slotwise.common.files import T as T  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.files import StrPath as StrPath  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.files import GZIP_MAGIC as GZIP_MAGIC  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.files import HEAD_SIZE as HEAD_SIZE  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.files import BLOCK_SIZE as BLOCK_SIZE  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.files import LONGEST_LINE as LONGEST_LINE  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.files import LARGEST_READ as LARGEST_READ  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.files import MOST_EXPANSION as MOST_EXPANSION  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.files import FREE_EXPANSION as FREE_EXPANSION  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.files import _AS_UTF8 as _AS_UTF8  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.files import _UNPACK as _UNPACK  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.files import _AS_TABLE as _AS_TABLE  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.files import _UNREADABLE as _UNREADABLE  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.files import _PLAIN_OPENING as _PLAIN_OPENING  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.files import Source as Source  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.files import _Counted as _Counted  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.files import one_ahead as one_ahead  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.files import open_source as open_source  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.files import read_text as read_text  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.common.files import _reading as _reading  # noqa  # isort: skip  # fmt: skip  # MOVED
