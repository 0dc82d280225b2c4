"""MOVED to slotwise.inputs.warm_start"""
from slotwise.inputs.warm_start import date_words as date_words  # noqa  # isort: skip  # fmt: skip  # MOVED
