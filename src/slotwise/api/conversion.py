"""MOVED to slotwise.api.replays"""
from slotwise.api.replays import convert as convert  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.report.results import Conversion as Conversion  # noqa  # isort: skip  # fmt: skip  # MOVED
