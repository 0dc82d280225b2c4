"""MOVED to slotwise.inputs.recorded"""

from slotwise.inputs.recorded import recorded_schedule as recorded_schedule  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.inputs.recorded import never_started as never_started  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.inputs.recorded import peak_cpus as peak_cpus  # noqa  # isort: skip  # fmt: skip  # MOVED
