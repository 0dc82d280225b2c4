"""MOVED to slotwise.advice.changes"""
from slotwise.advice.changes import MINUTE as MINUTE  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.changes import _SBATCH as _SBATCH  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.changes import Change as Change  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.changes import changes as changes  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.changes import _Trials as _Trials  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.changes import clock as clock  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.changes import _sizes as _sizes  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.changes import _with as _with  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.changes import _change as _change  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.changes import typed as typed  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.changes import _submit as _submit  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.advice.changes import _sbatch as _sbatch  # noqa  # isort: skip  # fmt: skip  # MOVED
