"""MOVED to slotwise.formats.config_files"""
from slotwise.formats.config_files import SECONDS_ALLOWED as SECONDS_ALLOWED  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.config_files import TEXTS_PER_EXTRA_SECOND as TEXTS_PER_EXTRA_SECOND  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.config_files import _MATCHER as _MATCHER  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.config_files import matching as matching  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.config_files import _is_quick as _is_quick  # noqa  # isort: skip  # fmt: skip  # MOVED
