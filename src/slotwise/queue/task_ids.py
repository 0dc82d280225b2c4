"""MOVED to slotwise.queue.requests"""
from slotwise.queue.requests import Span as Span  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.requests import TaskIds as TaskIds  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.requests import as_spans as as_spans  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.requests import as_range as as_range  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.requests import format_spans as format_spans  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.requests import count_tasks as count_tasks  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.requests import includes_task as includes_task  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.requests import _common_indices as _common_indices  # noqa  # isort: skip  # fmt: skip  # MOVED
