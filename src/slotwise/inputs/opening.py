"""MOVED to slotwise.inputs.warm_start"""
from slotwise.inputs.warm_start import carried as carried  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.inputs.warm_start import lead_in_end as lead_in_end  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.inputs.warm_start import find_start as find_opening  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.inputs.warm_start import BEFORE as BEFORE  # noqa  # isort: skip  # fmt: skip  # MOVED
